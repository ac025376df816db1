//! Reads a tool's arguments as a model meant them: `"true"` for `true`, `2.0` for `2`, one value
//! for a list of one.

use serde_json::Value;

/// Converts what plainly stands for the type that `schema` asks for. Gives the first argument that
/// does not.
pub(super) fn conform(value: &mut Value, schema: &Value, name: &str) -> Result<(), String> {
    let Some(kind) = schema["type"].as_str().filter(|_| !value.is_null()) else {
        return Ok(());
    };
    if !fits(value, kind) {
        let wanted = match kind {
            "boolean" => "true or false",
            "integer" => "a whole number",
            "number" => "a number",
            "array" => "a list",
            "object" => "an object",
            _ => "a string",
        };
        *value = converted(value, kind).ok_or_else(|| format!("`{name}` must be {wanted}"))?;
    }
    match value {
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| conform(item, &schema["items"], &format!("{name}[]"))),
        Value::Object(fields) => fields
            .iter_mut()
            .try_for_each(|(name, field)| conform(field, &schema["properties"][name], name)),
        _ => Ok(()),
    }
}

fn fits(value: &Value, kind: &str) -> bool {
    match kind {
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64(),
        "number" => value.is_number(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => value.is_string(),
    }
}

fn converted(value: &Value, kind: &str) -> Option<Value> {
    let parse = |text| serde_json::from_str::<Value>(text).ok();
    let unquoted = value.as_str().and_then(parse);
    match (kind, value) {
        _ if unquoted.as_ref().is_some_and(|inner| fits(inner, kind)) => unquoted,
        ("array", _) => Some(vec![value.clone()].into()),
        ("string", Value::Number(_) | Value::Bool(_)) => Some(value.to_string().into()),
        ("integer", _) => value
            .as_f64()
            .filter(|number| number.fract() == 0.0)
            .map(|number| (number as i64).into()),
        _ => None,
    }
}
