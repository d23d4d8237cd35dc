//! Where a delivery keeps what must outlast it.

use std::{any::Any, sync::Arc};

use super::{
    bundle::Bundle, error::Error, outputs::OutputValues, progress::Progress, resolved::ResolvedManifest,
};
use crate::{
    api::{Blocker, ClusterTarget, Delivery, OutputRef},
    engine::{Inventory, Report},
    helm::{Render, RenderSource},
    object::Digest,
    task::Alarm,
};

/// The operator uses the Delivery's status and its own Secrets, `whenready apply` uses Secrets on the target, and `whenready
/// diff` uses memory.
pub trait Record: Send + Sync {
    /// With the status that was last saved.
    fn delivery(&self) -> &Arc<Delivery>;

    /// Whether applies of this inventory may go out without another save.
    fn covers(&mut self, inventory: &Inventory) -> bool;

    fn save(
        &mut self,
        progress: &Progress,
        inventory: &Inventory,
        report: Report,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Whether these are still the newest. This is asked before anything is removed, and the answer must not come
    /// from a cache.
    fn is_current(
        &self,
        resolved: &ResolvedManifest,
        target: &ClusterTarget,
    ) -> impl Future<Output = Result<bool, Error>> + Send;

    /// `None` if it is not stored, here and below.
    fn load_revision(&self, id: Digest) -> impl Future<Output = Result<Option<Arc<Bundle>>, Error>> + Send;

    /// It stays stored for as long as the result is held, also before a status names it.
    fn save_revision(
        &self,
        bundle: &Bundle,
    ) -> impl Future<Output = Result<Box<dyn Any + Send + Sync>, Error>> + Send;

    fn load_render(&self, id: Digest) -> impl Future<Output = Result<Option<StoredRender>, Error>> + Send;

    fn save_render(&self, render: Arc<Render>) -> impl Future<Output = Result<StoredRender, Error>> + Send;

    fn renderer(&self) -> &impl RenderSource;

    /// Keeps the `new` outputs in their place, and deletes the `old` place if that is another. Returns why it may not.
    fn save_outputs(
        &mut self,
        old: Option<&OutputRef>,
        new: Option<(&OutputRef, OutputValues)>,
        alarm: &Alarm,
    ) -> impl Future<Output = Result<Option<Blocker>, Error>> + Send;
}

pub struct StoredRender {
    pub id: Digest,
    pub render: Arc<Render>,
    /// Keeps it stored, also before a status names it.
    pub lease: Box<dyn Any + Send + Sync>,
}
