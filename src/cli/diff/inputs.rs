//! What a diff starts from: the files, and behind them the management cluster.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::Args;
use crate::{
    api::{Blocker, ClusterTarget, Delivery, Key, ManagedManifest, Reason, auth::Auth, manifest::SourceKind},
    auth::Environment,
    cli::{
        Error, dns_label,
        files::{self, Found},
        resource_name,
        status::snapshot,
    },
    cluster::{Cluster, Fence, Transport, TransportOptions},
    controller::{self, check_pin},
    credentials::{self, Caller, Input, Login, NO_CREDENTIAL, Policy},
    render::{Sources, source::SourceData},
    task::Waker,
};

pub struct Inputs<'a> {
    pub client: Client,
    pub found: &'a [Found],
    pub args: &'a Args,
}

impl Inputs<'_> {
    pub fn in_files<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Result<Vec<K>, Error> {
        let with_namespace = |found: &Found| {
            let namespace = dns_label(&found.key(self.client.default_namespace()).namespace);
            let namespace = namespace
                .map_err(|problem| Error::Input(format!("{}: metadata.namespace: {problem}", found.place)));
            found.resource::<K>().map(|resource| {
                let mut resource = resource?;
                resource.meta_mut().namespace = Some(namespace?);
                Ok(resource)
            })
        };
        self.found.iter().filter_map(with_namespace).collect()
    }

    async fn source(&self, kind: SourceKind, key: &Key) -> Result<Option<SourceData>, Error> {
        // No API server has checked this name yet, and it is about to go into a URL.
        resource_name(&key.name)
            .map_err(|problem| Error::Input(format!("{kind} {}: {problem}", key.name)))?;
        match files::source(self.found, kind, key, self.client.default_namespace()) {
            Some(data) => Ok(Some(data)),
            None => Ok(controller::read_source(&self.client, kind, key).await?),
        }
    }

    pub async fn sources(&self, manifest: &ManagedManifest) -> Result<Sources, Error> {
        let mut sources = Sources::new();
        for (kind, name) in manifest.spec.sources() {
            let data = self.source(kind, &Key::of(manifest).sibling(name)).await?;
            sources.extend(data.map(|data| ((kind, name.clone()), data)));
        }
        Ok(sources)
    }

    pub async fn targets(&self, namespace: &str) -> Result<BTreeMap<String, ClusterTarget>, Error> {
        let live = snapshot::list::<ClusterTarget>(&self.client, Some(namespace)).await?;
        let mut targets: BTreeMap<_, _> = live.into_iter().map(|own| (own.name_any(), own)).collect();
        for mut own in
            self.in_files::<ClusterTarget>()?.into_iter().filter(|own| Key::of(own).namespace == namespace)
        {
            own.metadata.uid = targets.get(&own.name_any()).and_then(ResourceExt::uid);
            targets.insert(own.name_any(), own);
        }
        Ok(targets)
    }

    /// By the names of their targets.
    pub async fn deliveries(&self, manifest: &Key) -> Result<BTreeMap<String, Delivery>, Error> {
        let all = snapshot::list::<Delivery>(&self.client, Some(&manifest.namespace)).await?.into_iter();
        Ok(all
            .filter(|own| own.spec.manifest_name == manifest.name)
            .map(|own| (own.spec.target_name.clone(), own))
            .collect())
    }

    /// The inner error is what the target's status would say.
    pub async fn connect(&self, target: &ClusterTarget) -> Result<Result<Cluster, Blocker>, Error> {
        let (key, spec) = (Key::of(target), &target.spec);
        let Some(secret) = self.source(SourceKind::Secret, &key.sibling(&spec.secret_ref.name)).await? else {
            return Ok(Err(Blocker::new(
                Reason::SecretNotFound,
                format!("Secret {} not found", spec.secret_ref.name),
            )));
        };
        let cloud_secret = match spec.auth.as_ref().and_then(Auth::cloud_secret) {
            Some(reference) => self.source(SourceKind::Secret, &key.sibling(&reference.name)).await?,
            None => None,
        };
        let granted = self.args.use_own_cloud_identity.then(|| key.namespace.clone());
        let policy = &Policy {
            caller: Caller::Diff,
            allow_insecure_tls: self.args.allow_insecure_tls,
            cloud_identity_namespaces: granted.into_iter().collect(),
        };
        let input = Input {
            spec,
            namespace: &key.namespace,
            secret: &secret,
            cloud_secret: cloud_secret.as_ref(),
            policy,
        };
        Ok(self.sign_in(target, &input).await)
    }

    async fn sign_in(&self, target: &ClusterTarget, input: &Input<'_>) -> Result<Cluster, Blocker> {
        let mut settings = credentials::read(input)?;
        let stored =
            controller::stored_token(&self.client, &self.args.operator_namespace, target, &settings.address)
                .await;
        match stored {
            Some(token) => {
                settings.login = Login::Static { bearer: credentials::bearer(token.expose()), identity: None }
            }
            None if settings.login == Login::Missing => {
                return Err(Blocker::new(Reason::Unauthorized, NO_CREDENTIAL));
            }
            None => {}
        }
        let transport_options =
            TransportOptions { environment: Arc::new(Environment::of_process()), fence: Fence::default() };
        let transport = Transport::new(settings, &transport_options, Waker::default());
        let transport =
            transport.map_err(|error| Blocker::new(Reason::CredentialsInvalid, error.to_string()))?;
        let id = transport.identify().await.map_err(|error| transport.diagnose(&error))?;
        check_pin(target, id.as_deref()).map(|()| Cluster::new(Arc::new(transport), id))
    }
}
