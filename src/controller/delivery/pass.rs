//! What every step of a pass over a reachable target works with.

use std::sync::{Arc, atomic::AtomicUsize};

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{
    api::{ClusterTarget, Key, Lifecycle, manifest::ManagedManifestSpec},
    cluster::{Cluster, ServedKind, Watch, WatchScope},
    controller::{Context, manifest::resolve::Rendering, runtime::store::manager_of},
    health::cel::CelCheck,
    object::{Digest, Manager, ObjectId},
    task::{Alarm, Signal, Waker},
};

/// A watch runs while somebody holds it.
pub type Held = Vec<Arc<Watch>>;

/// What wakes a Delivery. Kept from pass to pass.
#[derive(Clone)]
pub struct Cues {
    pub waker: Waker,
    /// Fires when something changes that decides which objects are wanted.
    pub wishes: Waker,
    /// Fires when something that kept failing has worked.
    pub recoveries: Arc<Signal<()>>,
}

pub struct Pass<'a> {
    pub context: &'a Context,
    pub rendering: &'a Arc<Rendering>,
    pub cluster: &'a Arc<Cluster>,
    pub manifest: Key,
    /// The ClusterTarget's name.
    pub target: String,
    pub resource: &'a Arc<ClusterTarget>,
    /// Changes when somebody asks for a full pass.
    pub reconcile_request: Option<String>,
    pub manager: Manager,
    pub cues: Cues,
    pub alarm: &'a Alarm,
    /// How many things have begun to fail in this pass.
    pub failures: AtomicUsize,
    watches: Mutex<Held>,
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        rendering: &'a Arc<Rendering>,
        target: &'a Arc<ClusterTarget>,
        cluster: &'a Arc<Cluster>,
        cues: Cues,
        alarm: &'a Alarm,
    ) -> Self {
        let manifest = Key::of(&*rendering.manifest);
        let requests = [rendering.manifest.reconcile_request(), target.reconcile_request()];
        Self {
            manager: manager_of(&manifest, &target.name_any()),
            target: target.name_any(),
            resource: target,
            failures: AtomicUsize::new(0),
            reconcile_request: (requests != ["", ""]).then(|| Digest::of(requests).to_string()),
            watches: Mutex::default(),
            context,
            rendering,
            cluster,
            manifest,
            cues,
            alarm,
        }
    }

    pub fn spec(&self) -> &'a ManagedManifestSpec {
        &self.rendering.manifest.spec
    }

    pub fn check(&self, id: &ObjectId) -> Option<&'a Arc<CelCheck>> {
        self.rendering.content.as_ref().ok()?.checks.get(id)
    }

    /// A watch that runs until a pass no longer asks for it.
    pub fn watch(&self, resource: &Arc<ServedKind>, scope: WatchScope) -> Arc<Watch> {
        self.watches.lock().push_mut(self.cluster.watch(resource, scope)).clone()
    }

    pub fn watch_managed(&self, resource: &Arc<ServedKind>, namespace: Option<&str>) -> Arc<Watch> {
        let (watch, cleanup_connection) = self.cluster.watch_managed(resource, namespace);
        self.watches.lock().extend(cleanup_connection.into_iter().chain([watch.clone()]));
        watch
    }

    pub fn into_watches(self) -> Held {
        self.watches.into_inner()
    }
}
