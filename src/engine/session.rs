//! The engine's access to a cluster. Every write goes through here, for real or as a dry run.

use std::sync::Arc;

use serde_json::Value;

use super::{change_set::Preview, dry_run::DryRun};
use crate::{
    health::Definition,
    object::{Gvk, Live, Manager, ObjectId},
    target::{
        Cluster, Error, Flow, Guard, KindState, ObjectApi, Propagation, ServedKind, Warnings, Watch,
        WatchScope,
    },
    task::Limits,
};

#[derive(Clone)]
pub struct Session {
    cluster: Arc<Cluster>,
    flow: Flow,
    mode: Mode,
}

#[derive(Clone)]
enum Mode {
    Write,
    /// The cluster's ID is confirmed before each batch of applies.
    WritePinned,
    /// Clones of the session share this, so each manifest sees what the others would have done.
    DryRun(Arc<DryRun>),
}

impl Session {
    /// `is_pinned` tells whether the ClusterTarget sets `spec.clusterID`.
    pub fn new(cluster: Arc<Cluster>, flow: Flow, is_pinned: bool) -> Self {
        Self { cluster, flow, mode: if is_pinned { Mode::WritePinned } else { Mode::Write } }
    }

    /// A session that changes nothing and watches nothing. It continues the dry run of a session `beside` it, which has
    /// another connection to the same cluster.
    pub fn dry_run(cluster: Arc<Cluster>, beside: Option<&Self>) -> Self {
        let overlay = beside.and_then(Self::overlay).cloned().unwrap_or_default();
        Self { cluster, flow: Flow::default(), mode: Mode::DryRun(overlay) }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn limits(&self) -> &'static Limits {
        self.cluster.transport.budget.limits
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cluster, &other.cluster)
            && std::mem::discriminant(&self.mode) == std::mem::discriminant(&other.mode)
    }

    pub fn is_dry_run(&self) -> bool {
        self.overlay().is_some()
    }

    fn overlay(&self) -> Option<&Arc<DryRun>> {
        if let Mode::DryRun(overlay) = &self.mode { Some(overlay) } else { None }
    }

    /// Another cluster may have taken the address since the ClusterTarget last looked.
    pub async fn confirm_cluster_id(&self) -> bool {
        !matches!(self.mode, Mode::WritePinned) || self.cluster.has_same_id().await
    }

    /// `None` if the kind is not served at this version.
    pub async fn resolve(&self, gvk: &Gvk) -> Result<Option<Arc<ServedKind>>, Error> {
        if let Some(kind) = self.overlay().and_then(|overlay| overlay.defined_kind(gvk)) {
            return Ok(Some(kind));
        }
        self.cluster.resolve(gvk).await
    }

    pub async fn locate(&self, gvk: &Gvk) -> Result<KindState, Error> {
        self.cluster.locate(gvk).await
    }

    pub fn watch(&self, kind: &Arc<ServedKind>, scope: WatchScope) -> Arc<Watch> {
        match self.overlay() {
            Some(overlay) => overlay.watch(),
            None => self.cluster.watches.watch(kind, scope),
        }
    }

    /// See [`Registry::watch_managed`](crate::target::watch::Registry::watch_managed).
    pub(super) fn watch_managed(
        &self,
        kind: &Arc<ServedKind>,
        namespace: Option<&str>,
    ) -> (Arc<Watch>, Option<Arc<Watch>>) {
        match self.overlay() {
            Some(overlay) => (overlay.watch(), None),
            None => self.cluster.watches.watch_managed(kind, namespace),
        }
    }

    pub fn object<'a>(&'a self, kind: &'a ServedKind, id: &'a ObjectId) -> ObjectSession<'a> {
        let api = self.cluster.object(kind, id, &self.flow);
        match self.overlay() {
            Some(overlay) => ObjectSession { api: api.dry_run(), overlay: Some(overlay) },
            None => ObjectSession { api, overlay: None },
        }
    }
}

/// The requests of a session about one object.
#[derive(Clone, Copy)]
pub struct ObjectSession<'a> {
    api: ObjectApi<'a>,
    overlay: Option<&'a DryRun>,
}

impl<'a> ObjectSession<'a> {
    pub fn with_warnings(self, warnings: &'a Warnings) -> Self {
        Self { api: self.api.with_warnings(warnings), ..self }
    }

    pub fn id(self) -> &'a ObjectId {
        self.api.id
    }

    pub fn server(self) -> &'a str {
        self.api.cluster.transport.server()
    }

    pub fn limits(self) -> &'static Limits {
        self.api.cluster.transport.budget.limits
    }

    pub fn gvk(self) -> &'a Gvk {
        &self.api.kind.gvk
    }

    pub async fn get(self) -> Result<Option<Live>, Error> {
        match self.overlay {
            Some(overlay) => Box::pin(overlay.get(self.api)).await,
            None => self.api.get().await,
        }
    }

    pub async fn apply(
        self,
        body: Value,
        manager: &Manager,
        guard: Guard<'_>,
        force: bool,
    ) -> Result<Live, Error> {
        match self.overlay {
            Some(overlay) => Box::pin(overlay.apply(self.api, body, manager, guard, force)).await,
            None => self.api.apply(body, manager, guard, force).await,
        }
    }

    /// For changes of `metadata` that an apply cannot make.
    pub async fn patch_metadata(self, patch: &Value) -> Result<Live, Error> {
        match self.overlay {
            Some(overlay) => Box::pin(overlay.patch_metadata(self.api, patch)).await,
            None => self.api.merge_patch(patch).await,
        }
    }

    pub async fn delete(self, live: &Live, propagation: Propagation) -> Result<(), Error> {
        self.api.delete(live, propagation).await?;
        if let Some(overlay) = self.overlay {
            overlay.note_deleted(self.id());
        }
        Ok(())
    }

    /// Asks the server whether it would take `body` by force. A dry run does not record this.
    pub async fn could_apply(self, body: Value, manager: &Manager) -> Result<(), Error> {
        self.api.dry_run().apply(body, manager, Guard::None, true).await.map(drop)
    }

    pub async fn could_create(self, body: &Value) -> Result<(), Error> {
        self.api.could_create(body).await
    }

    pub async fn definition(self) -> Result<Arc<Definition>, Error> {
        self.api.definition().await
    }

    pub async fn storage_class(self, name: &str) -> Result<Option<Live>, Error> {
        self.api.storage_class(name).await
    }

    /// In a dry run, what the last apply would change.
    pub fn preview(self) -> Option<Box<Preview>> {
        self.overlay?.preview(self.id()).map(Box::new)
    }
}
