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
use tokio::time::Instant;

use crate::{
    api::{Blocker, Key, Reason},
    helm::{ChartInputs, Destination, Render, RenderSource, Rendered},
    object::Digest,
    operator::{context::Context, error::Error, runtime::blobs::Lease},
    source::stored,
};

/// Targets whose values differ never share, and must not make this grow for ever.
const MAX_OUTPUTS: usize = 256;

#[derive(Default)]
pub struct RenderQueues(Mutex<HashMap<Key, Weak<RenderQueue>>>);

/// It lives for as long as one of the manifest's Deliveries holds it.
#[derive(Default)]
pub struct RenderQueue {
    /// Held while Helm runs.
    turn: tokio::sync::Mutex<()>,
    /// Held while a render is parsed.
    parsing: tokio::sync::Mutex<()>,
    /// By a digest of all that went into them.
    outputs: Mutex<HashMap<Digest, LastOutput>>,
}

#[derive(Clone)]
struct LastOutput {
    content: Digest,
    /// When Helm first gave this content.
    since: Instant,
    was_repeated: bool,
    render: Weak<Render>,
    /// `None` until it is stored.
    id: Option<Digest>,
}

#[derive(Clone, Copy)]
pub struct ManifestQueue<'a> {
    pub queue: &'a RenderQueue,
    pub context: &'a Context,
    pub manifest: &'a Key,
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

impl RenderSource for ManifestQueue<'_> {
    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _turn = self.queue.parsing.lock().await;
        self.context.limits.run_blocking(work).await
    }
    async fn render_for(
        &self,
        inputs: &ChartInputs,
        destination: Destination<'_>,
    ) -> Result<Rendered, Blocker> {
        let Self { queue, context, manifest } = *self;
        let Destination { discovery, is_upgrade, render_request, .. } = &destination;
        let all_inputs = (&inputs.digest, inputs.is_sensitive, discovery, is_upgrade, render_request);
        let key = Digest::of(serde_json::to_vec(&all_inputs));
        let _turn = queue.turn.lock().await;

        let repeated = queue.outputs.lock().get(&key).filter(|last| last.was_repeated).cloned();
        if let Some(LastOutput { render, id, .. }) = repeated {
            let shared = match (render.upgrade(), id) {
                (None, Some(id)) => load(context, manifest, id)
                    .await
                    .map_err(|error| failed(&error))?
                    .map(|stored| stored.render),
                (render, _) => render,
            };
            if let Some(render) = shared {
                queue.outputs.lock().entry(key).and_modify(|last| last.render = Arc::downgrade(&render));
                return Ok(Rendered { render, found: None });
            }
        }

        let started = Instant::now();
        let rendered = context.settings.renderer.render(inputs, Some(destination)).await;
        context.metrics.count_render(rendered.is_ok());
        let rendered = rendered?;
        if rendered.found.is_none() {
            let render = rendered.render.clone();
            let content = self.context.limits.run_blocking(move || render.content_digest()).await;
            let mut outputs = queue.outputs.lock();
            if outputs.len() >= MAX_OUTPUTS {
                outputs.clear();
            }
            let since = outputs.get(&key).filter(|last| last.content == content).map(|last| last.since);
            let was_repeated =
                since.is_some_and(|since| started >= since + inputs.chart.questions.time_to_differ());
            let since = since.unwrap_or_else(Instant::now);
            outputs.insert(
                key,
                LastOutput {
                    content,
                    since,
                    was_repeated,
                    render: Arc::downgrade(&rendered.render),
                    id: None,
                },
            );
        }
        Ok(rendered)
    }
}

impl ManifestQueue<'_> {
    /// A render that targets share is encoded and written once.
    pub async fn store(&self, render: Arc<Render>) -> Result<StoredRender, Blocker> {
        let Self { queue, context, manifest } = *self;
        let is_it = |last: &LastOutput| last.render.as_ptr() == Arc::as_ptr(&render);
        let known = queue.outputs.lock().values().find(|last| is_it(last)).and_then(|last| last.id);
        let owned = render.clone();
        let encode = move || stored::encode(&*owned);
        let renders = &context.storage.renders;
        let (id, lease) = if let Some(id) = known {
            (id, renders.save(manifest, id, encode).await)
        } else {
            let bytes = self.context.limits.run_blocking(encode).await;
            let id = context.digest_key.digest([manifest.to_string().as_bytes(), &bytes]);
            (id, renders.save(manifest, id, || bytes).await)
        };
        let lease = lease.map_err(|error| failed(&error))?;
        queue.outputs.lock().values_mut().filter(|last| is_it(last)).for_each(|last| last.id = Some(id));
        Ok(StoredRender { id, lease, render })
    }
}

/// Even a refusal says nothing about the chart. A management cluster that is starting refuses everything.
pub fn failed(error: &Error) -> Blocker {
    Blocker::new(Reason::RenderFailed, error.to_string()).transient_if(true)
}

/// `None` if it is no longer stored.
pub async fn load(context: &Context, manifest: &Key, id: Digest) -> Result<Option<StoredRender>, Error> {
    let lease = context.storage.renders.lease(manifest, id);
    context.storage.renders.look_for(manifest, id).await?;
    let render = context.storage.renders.load(manifest, id, stored::decode).await?;
    Ok(render.map(|render| StoredRender { id, lease, render }))
}
