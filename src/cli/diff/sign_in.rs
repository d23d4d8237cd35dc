//! Connects to a target from the user's machine, with what the user may read.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, ResourceExt};

use super::inputs::ProposedState;
use crate::{
    api::{Blocker, ClusterTarget, Key, Origin, Reason, manifest::source::SourceKind},
    cli::{error::Error, status::snapshot},
    operator,
    source::Siblings,
    target::{
        Caller, Cluster, ConnectionSettings, Environment, Fence, Login, Policy, Secrets, TransportOptions,
        connect, credentials,
    },
    task::Waker,
};

/// The inner error is what the target's status would say.
pub async fn connect(
    inputs: &ProposedState<'_>,
    target: &ClusterTarget,
) -> Result<Result<Cluster, Blocker>, Error> {
    Ok(match settings(inputs, target).await? {
        Ok(settings) => open(inputs, target, settings).await,
        Err(blocker) => Err(blocker),
    })
}

async fn settings(
    inputs: &ProposedState<'_>,
    target: &ClusterTarget,
) -> Result<Result<ConnectionSettings, Blocker>, Error> {
    let namespace = target.namespace().unwrap_or_default();
    let listed_if = |is_allowed: bool| Vec::from_iter(is_allowed.then(|| namespace.clone()));
    let policy = Policy {
        caller: Caller::Diff,
        allow_insecure_tls: inputs.args.allow_insecure_tls,
        cloud_identity_namespaces: listed_if(inputs.args.use_own_cloud_identity),
        // The author of a target chooses its server, and must not get a Secret that only this user may read.
        fleet_namespaces: inputs.args.fleet_namespaces.clone(),
        // The token goes only to the cluster that issued it.
        local_target_namespaces: listed_if(true),
    };
    Ok(match policy.locate(target) {
        Ok((Origin::Secret(reference), key)) => {
            let credentials = inputs.siblings(&key).read(SourceKind::Secret, &key.name).await?;
            let cloud = match connect::cloud_secret(target) {
                Some(key) => inputs.siblings(&key).read(SourceKind::Secret, &key.name).await?,
                None => None,
            };
            connect::settings(target, reference, &Secrets { credentials, cloud }, &policy)
        }
        Ok((Origin::Local(_), key)) => {
            let accounts =
                Api::<ServiceAccount>::namespaced(inputs.management.client.clone(), &key.namespace);
            match accounts.get_opt(&key.name).await {
                Ok(None) => Err(connect::no_account(&key)),
                // If the user may not read it, the request for a token will tell what is wrong.
                _ => Ok(connect::local_settings(&inputs.management, key)),
            }
        }
        Ok((Origin::Shared(_), key)) => Box::pin(shared(inputs, target, &key)).await?,
        Err(blocker) => Err(blocker),
    })
}

/// Only somebody who may read the owner's credentials can ask for the team's token.
async fn shared(
    inputs: &ProposedState<'_>,
    target: &ClusterTarget,
    key: &Key,
) -> Result<Result<ConnectionSettings, Blocker>, Error> {
    let owner = if let Some(owner) = inputs.targets.get(key) {
        Some(owner.clone())
    } else {
        let found = snapshot::api(&inputs.management.client, Some(&key.namespace)).get_opt(&key.name).await;
        found.map_err(|error| {
            Error::Api(
                format!("read ClusterTarget {key}, whose credentials a diff on a shared target needs"),
                error.into(),
            )
        })?
    };
    let (owner, account) = match connect::shared_account(target, key, owner) {
        Ok(found) => found,
        Err(blocker) => return Ok(Err(blocker)),
    };
    Ok(connect(inputs, &owner)
        .await?
        .and_then(|owner| connect::grant(&owner, account))
        .map(connect::shared_settings))
}

async fn open(
    inputs: &ProposedState<'_>,
    target: &ClusterTarget,
    mut settings: ConnectionSettings,
) -> Result<Cluster, Blocker> {
    let client = &inputs.management.client;
    match operator::stored_token(client, &inputs.args.operator_namespace, target, &settings.address).await {
        Some(token) => {
            settings.login = Login::Static { bearer: credentials::bearer(token.expose()), identity: None };
        }
        None if settings.login == Login::Missing => {
            return Err(Blocker { reason: Reason::Unauthorized, ..connect::no_credential(target) });
        }
        None => {}
    }
    let options = TransportOptions {
        limits: inputs.renderer.limits,
        environment: Arc::new(Environment::of_process()),
        local: Some(inputs.management.clone()),
        fence: Fence::default(),
    };
    let transport = connect::transport(target, settings, &options, Waker::default())?;
    let id = transport.identify().await.map_err(|error| transport.diagnose(&error))?;
    connect::check_cluster_id(target, id.as_deref())?;
    Ok(Cluster::new(transport, id))
}
