//! `whenready suspend`, `resume` and `reconcile`

use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{
    arguments::{manifest_name, resource_name},
    error::Error,
    management,
    names::suggestion,
    output::print,
    status::snapshot,
};
use crate::api::{ClusterTarget, ManagedManifest, Namespaced, RECONCILE_ANNOTATION, RENDER_ANNOTATION};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// The ManagedManifests
    #[arg(value_name = "NAME", value_parser = manifest_name)]
    names: Vec<String>,
    /// A ClusterTarget, and so every manifest on it. It may be repeated
    #[arg(long = "target", value_name = "TARGET", value_parser = resource_name)]
    targets: Vec<String>,
}

#[derive(clap::Args)]
pub struct ReconcileArgs {
    #[command(flatten)]
    pub subjects: Args,
    /// Upgrade the chart as `helm upgrade` does, through the rollout: its hooks run, and it generates new passwords
    #[arg(long, conflicts_with = "targets")]
    render: bool,
}

impl ReconcileArgs {
    pub fn action(&self) -> Action {
        if self.render { Action::Render } else { Action::Reconcile }
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Suspend,
    Resume,
    Reconcile,
    Render,
}

impl Action {
    fn patch(self) -> Value {
        match self {
            Self::Suspend => json!({"spec": {"suspend": true}}),
            // `false` would be a field of ours, and a conflict for whoever applies the resource later.
            Self::Resume => json!({"spec": {"suspend": null}}),
            Self::Reconcile => {
                json!({"metadata": {"annotations": {RECONCILE_ANNOTATION: Timestamp::now().to_string()}}})
            }
            Self::Render => {
                json!({"metadata": {"annotations": {RENDER_ANNOTATION: Timestamp::now().to_string()}}})
            }
        }
    }

    fn outcome(self, was_suspended: bool) -> &'static str {
        match (self, was_suspended) {
            (Self::Suspend, false) => "suspended",
            (Self::Suspend, true) => "was suspended already",
            (Self::Resume, true) => "resumed",
            (Self::Resume, false) => "was not suspended",
            (Self::Reconcile, false) => "has been asked to reconcile",
            (Self::Render, false) => "has been asked to render and upgrade its chart",
            (Self::Reconcile | Self::Render, true) => {
                "is suspended, and will be reconciled when it is resumed"
            }
        }
    }
}

pub async fn run(action: Action, args: &Args, cluster: &management::Connector) -> Result<(), Error> {
    let client = cluster.connect().await?;
    if matches!(action, Action::Render) {
        let manifests = snapshot::list::<ManagedManifest>(&client, Some(client.default_namespace())).await?;
        let mut named = manifests.iter().filter(|manifest| args.names.contains(&manifest.name_any()));
        if let Some(manifest) = named.find(|manifest| manifest.spec.helm.is_none()) {
            return Err(Error::Input(format!(
                "ManagedManifest {} has no chart to render",
                manifest.name_any()
            )));
        }
    }
    if args.targets.is_empty() {
        change(&client, action, &args.names, |manifest: &ManagedManifest| manifest.spec.suspended()).await
    } else {
        change(&client, action, &args.targets, |target: &ClusterTarget| target.spec.suspended()).await
    }
}

/// Nothing is changed unless all names exist.
async fn change<K: Namespaced>(
    client: &Client,
    action: Action,
    names: &[String],
    is_suspended: fn(&K) -> bool,
) -> Result<(), Error> {
    let (kind, namespace) = (K::kind(&()), client.default_namespace());
    let all = snapshot::list::<K>(client, Some(namespace)).await?;
    let find = |name: &String| {
        all.iter().find(|resource| resource.name_any() == *name).ok_or_else(|| {
            let hint = suggestion(name, all.iter().map(ResourceExt::name_any));
            Error::Input(format!("{kind} {name} not found in the namespace {namespace}{hint}"))
        })
    };
    let params = PatchParams { field_manager: Some("whenready-cli".to_owned()), ..PatchParams::default() };
    for resource in names.iter().map(find).collect::<Result<Vec<_>, _>>()? {
        let (api, name) = (Api::<K>::default_namespaced(client.clone()), resource.name_any());
        let patched = api.patch_metadata(&name, &params, &Patch::Merge(action.patch())).await;
        patched.map_err(|error| Error::Api(format!("change {kind} {name}"), error.into()))?;
        print(&format!("{kind} {name} {}\n", action.outcome(is_suspended(resource))))?;
    }
    Ok(())
}
