//! Runs Helm for the targets of one manifest, one at a time, and lets them share a render where that is safe.
//!
//! Two clusters must never get the same generated password. A chart can reach Helm's random functions in many
//! ways, so nothing is read off its text. A render is shared only after Helm has given the very same output for
//! the same inputs twice, without a lookup.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::{
    api::{Blocker, Key, Reason},
    chart::output::Render,
    controller::{Context, Error, runtime::blobs::Lease},
    helm::{Destination, Rendered},
    object::Digest,
    render::{chart::ChartInputs, stored},
    task::run_blocking,
};

/// Targets whose values differ never share, and must not make this grow for ever.
const MAX_OUTPUTS: usize = 256;

#[derive(Default)]
pub struct RenderQueues(Mutex<HashMap<Key, Weak<RenderQueue>>>);

/// It lives for as long as one of the manifest's Deliveries holds it.
#[derive(Default)]
pub struct RenderQueue(tokio::sync::Mutex<HashMap<Digest, LastOutput>>);

struct LastOutput {
    id: Digest,
    was_repeated: bool,
}

pub struct StoredRender {
    pub id: Digest,
    pub lease: Lease<Render>,
    pub render: Arc<Render>,
}

impl RenderQueues {
    pub fn of(&self, manifest: &Key) -> Arc<RenderQueue> {
        let mut queues = self.0.lock();
        queues.get(manifest).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(manifest.clone(), Arc::downgrade(&queue));
            queue
        })
    }
}

impl RenderQueue {
    /// Gives the render to `build`, and stores it if that succeeds.
    pub async fn render<T: Send + 'static>(
        &self,
        context: &Context,
        manifest: &Key,
        inputs: &ChartInputs,
        destination: Destination<'_>,
        build: impl FnOnce(&Render) -> Result<T, Blocker> + Send + 'static,
    ) -> Result<(StoredRender, T), Blocker> {
        let Destination { discovery, is_upgrade, reconcile_request, .. } = &destination;
        let all_inputs = (&inputs.digest, inputs.is_sensitive, discovery, is_upgrade, reconcile_request);
        let key = Digest::of(serde_json::to_vec(&all_inputs));
        let failed = |error: Error| Blocker::new(Reason::RenderFailed, error.to_string());
        let mut outputs = self.0.lock().await;
        if let Some(last) = outputs.get(&key).filter(|last| last.was_repeated)
            && let Some(shared) = load(context, manifest, last.id).await.map_err(failed)?
        {
            let render = shared.render.clone();
            return Ok((shared, run_blocking(move || build(&render)).await?));
        }

        let rendered = context.settings.renderer.render(inputs, Some(destination)).await;
        context.metrics.count_render(rendered.is_ok());
        let Rendered { render, has_looked_up } = rendered?;
        let finish = move || build(&render).map(|built| (stored::encode(&render), Arc::new(render), built));
        let (bytes, render, built) = run_blocking(finish).await?;
        let id = context.digest_key.digest([manifest.to_string().as_bytes(), &bytes]);
        let lease = context.storage.renders.save(manifest, id, || bytes).await.map_err(failed)?;
        if outputs.len() >= MAX_OUTPUTS {
            outputs.clear();
        }
        if !has_looked_up {
            let was_repeated = outputs.get(&key).is_some_and(|last| last.id == id);
            outputs.insert(key, LastOutput { id, was_repeated });
        }
        Ok((StoredRender { id, lease, render }, built))
    }
}

/// `None` if it is no longer stored.
pub async fn load(context: &Context, manifest: &Key, id: Digest) -> Result<Option<StoredRender>, Error> {
    let lease = context.storage.renders.lease(manifest, id);
    context.storage.renders.look_for(manifest, id).await?;
    let render = context.storage.renders.load(manifest, id, stored::decode).await?;
    Ok(render.map(|render| StoredRender { id, lease, render }))
}
