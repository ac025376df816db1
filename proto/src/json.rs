//! Messages as JSON, by protobuf's mapping and with the field names of the `.proto` files.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value;

use crate::Failure;

static POOL: LazyLock<Option<DescriptorPool>> =
    LazyLock::new(|| DescriptorPool::decode(crate::DESCRIPTORS).ok());

/// For people and scripts: every scalar and list is present, and integers are numbers.
pub fn to_value<M: Name>(message: &M) -> Result<Value, Failure> {
    let options = SerializeOptions::new().skip_default_fields(false);
    let mut value = render(message, &options.stringify_64_bit_integers(false))?;
    sort_maps(&mut value, &descriptor::<M>()?);
    Ok(value)
}

pub fn from_value<M: Name + Default>(value: Value) -> Result<M, Failure> {
    let malformed = |error: &dyn std::fmt::Display| {
        Failure::invalid(format!("This is not a {}: {error}.", M::NAME))
    };
    let dynamic = DynamicMessage::deserialize(descriptor::<M>()?, value)
        .map_err(|error| malformed(&error))?;
    dynamic.transcode_to().map_err(|error| malformed(&error))
}

/// For hashing: defaults are left out, so that a field added later does not change the hash of an
/// older record.
pub(crate) fn canonical<M: Name>(message: &M) -> Result<String, Failure> {
    let mut value = render(message, &SerializeOptions::new())?;
    value.sort_all_objects();
    Ok(value.to_string())
}

fn render<M: Name>(message: &M, options: &SerializeOptions) -> Result<Value, Failure> {
    let malformed = |error: &dyn std::fmt::Display| {
        Failure::invalid(format!("A malformed {}: {error}.", M::NAME))
    };
    let mut dynamic = DynamicMessage::new(descriptor::<M>()?);
    dynamic
        .transcode_from(message)
        .map_err(|error| malformed(&error))?;
    let options = options.clone().use_proto_field_name(true);
    dynamic
        .serialize_with_options(serde_json::value::Serializer, &options)
        .map_err(|error| malformed(&error))
}

/// Fields keep the order of their `.proto` file, but a map's entries come in a new order each time.
fn sort_maps(value: &mut Value, message: &MessageDescriptor) {
    for field in message.fields() {
        match (value.get_mut(field.name()), field.kind().as_message()) {
            (Some(map), _) if field.is_map() => map.sort_all_objects(),
            (Some(Value::Array(items)), Some(inner)) => {
                items.iter_mut().for_each(|item| sort_maps(item, inner))
            }
            (Some(item), Some(inner)) => sort_maps(item, inner),
            _ => {}
        }
    }
}

fn descriptor<M: Name>() -> Result<MessageDescriptor, Failure> {
    let descriptor = POOL
        .as_ref()
        .and_then(|pool| pool.get_message_by_name(&M::full_name()));
    descriptor.ok_or_else(|| {
        Failure::internal(format!("{} is not a message of countersign.v1.", M::NAME))
    })
}
