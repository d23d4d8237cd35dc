//! Where the tokens of `auth.serviceAccount` outlast a restart: one Secret for each target.
//!
//! They are in the operator's own namespace, so it needs no right to write Secrets anywhere else.

use k8s_openapi::{ByteString, api::core::v1::Secret, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    api::Key,
    delivery::Error,
    object::Digest,
    target::{Account, Validity},
    text::SecretText,
};

#[derive(Clone)]
pub struct Record {
    pub account: Account,
    /// A digest of the ClusterTarget's UID, the server and the CA. The token goes nowhere else.
    pub binding_digest: String,
    pub token: SecretText,
    pub validity: Validity,
}

pub struct TokenStore {
    api: Api<Secret>,
    target: Key,
    name: String,
}

impl TokenStore {
    pub fn new(client: Client, namespace: &str, target: Key) -> Self {
        let name = format!("whenready-token-{}", Digest::of([&target.namespace, &target.name]));
        Self { api: Api::namespaced(client, namespace), target, name }
    }

    pub async fn load(&self) -> Result<Option<Record>, Error> {
        let secret = self.api.get_opt(&self.name).await.map_err(Error::during("read a stored token"))?;
        Ok(secret.and_then(|secret| decode(&secret.data?.get("record")?.0)))
    }

    pub async fn store(&self, record: &Record) -> Result<(), Error> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "whenready.dev/token",
            "metadata": {"name": self.name, "annotations": {"whenready.dev/target": self.target.to_string()}},
            "data": {"record": ByteString(encode(record).into_bytes())},
        });
        let params = PatchParams::apply("whenready").force();
        self.api
            .patch(&self.name, &params, &Patch::Apply(secret))
            .await
            .map(drop)
            .map_err(Error::during("store a token"))
    }

    pub async fn clear(&self) -> Result<(), Error> {
        match self
            .api
            .delete(&self.name, &DeleteParams::default())
            .await
            .map_err(Error::during("delete a stored token"))
        {
            Err(error) if !error.is_outdated() => Err(error),
            _ => Ok(()),
        }
    }
}

fn encode(record: &Record) -> String {
    let Record { account, binding_digest, token, validity } = record;
    let from = validity.from.as_second();
    let until = validity.until.as_second();
    json!({"account": account, "tie": binding_digest, "token": token.expose(), "from": from, "until": until})
        .to_string()
}

fn decode(bytes: &[u8]) -> Option<Record> {
    let mut json: Value = serde_json::from_slice(bytes).ok().filter(Value::is_object)?;
    let time = |field| Timestamp::from_second(json[field].as_i64()?).ok();
    Some(Record {
        validity: Validity { from: time("from")?, until: time("until")? },
        binding_digest: json["tie"].as_str()?.to_owned(),
        token: SecretText::of_json(&json["token"])?,
        account: serde_json::from_value(json["account"].take()).ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_record_opens_whole() {
        let stored = r#"{"account":{"id":"i","name":"a","namespace":"n","role":"r"},"from":1,"tie":"t","token":"x","until":2}"#;
        assert_eq!(encode(&decode(stored.as_bytes()).unwrap()), stored);
    }
}
