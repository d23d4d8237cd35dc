//! What every step of a pass over a reachable target works with.

use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{
    api::{ClusterTarget, Key, Lifecycle, manifest::ManagedManifestSpec},
    cluster::{Cluster, Resource, Scope, Watch},
    controller::{Context, rendering::Rendering, store::manager_of},
    object::{Digest, Manager},
    wake::{Alarm, Waker},
};

/// A watch runs while somebody holds it.
pub type Held = Vec<Arc<Watch>>;

pub struct Pass<'a> {
    pub context: &'a Context,
    pub rendering: &'a Arc<Rendering>,
    pub cluster: &'a Arc<Cluster>,
    pub manifest: Key,
    /// The ClusterTarget's name.
    pub target: String,
    pub is_pinned: bool,
    /// Changes when somebody asks for a full pass.
    pub reconcile_request: Option<String>,
    pub manager: Manager,
    pub waker: Waker,
    pub alarm: &'a Alarm,
    watches: Mutex<Held>,
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        rendering: &'a Arc<Rendering>,
        target: &ClusterTarget,
        cluster: &'a Arc<Cluster>,
        waker: Waker,
        alarm: &'a Alarm,
    ) -> Self {
        let manifest = Key::of(&*rendering.manifest);
        let requests = [rendering.manifest.reconcile_request(), target.reconcile_request()];
        Self {
            manager: manager_of(&manifest, &target.name_any()),
            target: target.name_any(),
            is_pinned: target.spec.cluster_id.is_some(),
            reconcile_request: (requests != ["", ""]).then(|| Digest::of(requests).to_string()),
            watches: Mutex::default(),
            context,
            rendering,
            cluster,
            manifest,
            waker,
            alarm,
        }
    }

    pub fn spec(&self) -> &'a ManagedManifestSpec {
        &self.rendering.manifest.spec
    }

    /// A watch that runs until a pass no longer asks for it.
    pub fn watch(&self, resource: &Arc<Resource>, scope: Scope) -> Arc<Watch> {
        self.watches.lock().push_mut(self.cluster.watch(resource, scope)).clone()
    }

    pub fn into_watches(self) -> Held {
        self.watches.into_inner()
    }
}
