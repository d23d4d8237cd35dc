//! The key for digests of Secret content.
//!
//! It is stored, because with a new key every Secret would be applied once more.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    delivery::error::cause,
    object::DigestKey,
    task::{Backoff, RetryPolicy},
};

/// In the operator's own namespace.
const SECRET: &str = "whenready-digest-key";
const KEY_BYTES: usize = 32;

pub async fn load(client: &Client) -> DigestKey {
    let api = Api::default_namespaced(client.clone());
    let mut backoff = Backoff::default();
    let mut fresh = [0; KEY_BYTES];
    while aws_lc_rs::rand::fill(&mut fresh).is_err() {
        tracing::warn!("the system has no random numbers yet");
        backoff.wait(RetryPolicy::Fast).await;
    }
    loop {
        match read_or_store(&api, &fresh).await {
            Ok(Some(stored)) => return DigestKey::new(&stored),
            Ok(None) => break,
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => break,
            // Another operator stored its key first.
            Err(kube::Error::Api(status)) if matches!(status.code, 409 | 422) => {}
            Err(error) => {
                tracing::warn!(error = cause(&error), "cannot read the Secret {SECRET}; will try again");
            }
        }
        backoff.wait(RetryPolicy::Fast).await;
    }
    let namespace = client.default_namespace();
    tracing::warn!(
        "cannot keep a key in the Secret {namespace}/{SECRET}, so each start applies delivered Secrets once more"
    );
    DigestKey::new(&fresh)
}

/// For somebody other than the operator: the key, if there is one and they may read it.
pub async fn stored_digest_key(client: &Client, operator_namespace: &str) -> Option<DigestKey> {
    let secret = Api::namespaced(client.clone(), operator_namespace).get(SECRET).await.ok()?;
    key_in(secret).map(|key| DigestKey::new(&key))
}

fn key_in(secret: Secret) -> Option<Vec<u8>> {
    secret.data?.remove("key").map(|key| key.0).filter(|key| key.len() >= KEY_BYTES)
}

async fn read_or_store(api: &Api<Secret>, fresh: &[u8]) -> kube::Result<Option<Vec<u8>>> {
    let secret = if let Some(secret) = api.get_opt(SECRET).await? {
        secret
    } else {
        // Of two operators that race, the second is refused.
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": SECRET},
            "immutable": true,
            "data": {"key": ByteString(fresh.to_vec())},
        });
        api.patch(SECRET, &PatchParams::apply("whenready"), &Patch::Apply(secret)).await?
    };
    Ok(key_in(secret))
}
