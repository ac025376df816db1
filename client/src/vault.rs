//! An admin's calls about the secrets and saved sign-ins on a host.

use countersign_proto::limits::SEALED_BYTES;
use crypto_box::PublicKey;
use crypto_box::aead::OsRng;
use prost::Message;

use crate::connection::{required, rpc};
use crate::v1::vault_change::Kind;
use crate::v1::vault_service_client::VaultServiceClient as VaultRpc;
use crate::{Admin, Failure, Result, v1};

impl Admin {
    /// What the host keeps, without the values, and its sealing key.
    pub async fn vault(&self, host: &str) -> Result<v1::VaultContents> {
        self.update_vault(host, None).await
    }

    /// Seals the item here and has the host store it. Only the holder of `sealing_key` can read it;
    /// take that from the host's log if the broker is not to be trusted with [`Self::vault`].
    pub async fn store_on_host(
        &self,
        host: &str,
        sealing_key: &str,
        item: &v1::VaultItem,
    ) -> Result<v1::VaultContents> {
        let mut key = [0; crypto_box::KEY_SIZE];
        hex::decode_to_slice(sealing_key.trim(), &mut key)
            .map_err(|_| Failure::invalid("A host's sealing key is 64 hexadecimal digits."))?;

        let sealed = PublicKey::from(key).seal(&mut OsRng, &item.encode_to_vec());
        let sealed = sealed.map_err(|_| Failure::internal("The item could not be sealed."))?;
        if sealed.len() > SEALED_BYTES {
            return Err(Failure::invalid(format!(
                "It has over {SEALED_BYTES} bytes, which is too much to send. Import it on the host itself."
            )));
        }
        self.update_vault(host, Some(Kind::Sealed(sealed.into())))
            .await
    }

    /// Deletes a secret from the host.
    pub async fn remove_secret(&self, host: &str, name: &str) -> Result<v1::VaultContents> {
        self.update_vault(host, Some(Kind::RemoveSecret(name.into())))
            .await
    }

    /// Deletes a persistent or imported profile's browser from the host.
    pub async fn remove_profile(&self, host: &str, name: &str) -> Result<v1::VaultContents> {
        self.update_vault(host, Some(Kind::RemoveProfile(name.into())))
            .await
    }

    async fn update_vault(&self, host: &str, kind: Option<Kind>) -> Result<v1::VaultContents> {
        let request = v1::UpdateVaultRequest {
            host: host.into(),
            change: Some(v1::VaultChange { kind }),
        };
        required(rpc!(self.once, VaultRpc::update_vault, request)?.contents)
    }
}
