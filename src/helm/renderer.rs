//! Renders charts with the real Helm, in a process that has no credentials.
//!
//! ```text
//! operator ──── socket ────▶ `whenready renderer` (server.rs)
//!   chart, values, discovery    ├─ a stub API server on loopback (stub.rs)
//!   ◀── lookups ──              └─ `whenready sandbox` (sandbox/) ─exec─▶ helm template (template.rs)
//! ```
//!
//! A chart is untrusted code, so this side does not trust the renderer either. It answers only a few reads.

mod errors;
mod lookups;
mod owner;
mod protocol;
pub mod server;
mod stub;
mod template;

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use k8s_openapi::ByteString;
use serde_json::Value;
use tokio::time::timeout;

use self::{
    lookups::Lookups,
    owner::Owner,
    protocol::{Answer, Failure, Output, Reply, Request},
};
use super::{
    discovery::Discovery,
    public::Public,
    record::RenderOrigin,
    render::{Basis, Capabilities, Found, Render},
    values::ChartInputs,
};
use crate::{
    api::{Blocker, Reason},
    object::{Manager, items},
    sandbox::{Endpoint, Tool},
    target::Cluster,
    task::Limits,
    text::MAX_OBJECT_BYTES,
};

/// A little longer than the renderer's own deadline.
const DEADLINE: Duration = Duration::from_secs(70);

#[derive(Clone)]
pub struct Renderer {
    pub helm: Endpoint,
    pub limits: &'static Limits,
}

/// The cluster that a chart is rendered for.
pub struct Destination<'a> {
    pub cluster: &'a Cluster,
    pub discovery: &'a Discovery,
    pub origin: &'a RenderOrigin,
    /// The field manager of the release's objects.
    pub manager: &'a Manager,
}

pub struct Rendered {
    pub render: Arc<Render>,
    /// `None` if the chart has made no lookup. Otherwise the render is for this cluster alone.
    pub found: Option<Found>,
}

impl Renderer {
    /// Fails if there is no program to run, as far as that can be told without running it.
    pub fn require_helm(&self) -> Result<(), Blocker> {
        match &self.helm {
            Endpoint::Child(helm) if !self.helm.is_available() => {
                Err(Blocker::new(Reason::RenderFailed, errors::not_found(helm)))
            }
            _ => Ok(()),
        }
    }

    /// Without a destination, Helm assumes its default capabilities, and `lookup` finds nothing.
    pub async fn render(
        &self,
        inputs: &ChartInputs,
        destination: Option<Destination<'_>>,
    ) -> Result<Rendered, Blocker> {
        let request = |values, skips_schema| Request::new(inputs, destination.as_ref(), values, skips_schema);
        let cluster = destination.as_ref().map(|destination| (destination.cluster, destination.discovery));
        let ChartInputs { release_name, namespace, .. } = inputs;
        let owner = destination.as_ref().map(|destination| Owner {
            manager: destination.manager,
            release_name,
            namespace,
        });
        let mut lookups = Lookups::default();
        let output = self.run(|| request(inputs.values(), false), &mut lookups, cluster, owner).await;
        let (is_sensitive, found) = (inputs.is_sensitive || lookups.has_asked_for_secret(), lookups.found());

        // Only Helm's own errors can quote a value.
        let may_quote = is_sensitive && matches!(output, Ok(_) | Err(Failure::Helm(_)));
        let (mut stand_in, mut public_errors) = (None, Vec::new());
        let failed = |failure: &Failure, public_errors: &[String]| {
            let subject = format!("chart {} {}", inputs.chart.name, inputs.chart.version);
            let message = errors::describe(failure, is_sensitive, public_errors);
            // An operator goes on trying, but nobody installs another Helm while a command runs.
            let stalled = matches!(failure, Failure::HelmTooOld)
                && owner.is_some_and(|owner| owner.manager.is_standalone());
            Blocker { stalled, ..Blocker::new(Reason::RenderFailed, message) }
                .within(subject)
                .transient_if(matches!(failure, Failure::Transient(_)))
        };
        if let Some(stand_ins) = inputs.stand_ins.as_ref().filter(|_| may_quote) {
            let skips_schema = !output.as_ref().is_err_and(errors::is_about_schema);
            for mut lookups in self.limits.run_blocking(move || lookups.into_stand_ins()).await {
                match self.run(|| request(stand_ins.values(), skips_schema), &mut lookups, None, owner).await
                {
                    Ok(output) => {
                        stand_in = Some((stand_ins.places, output));
                        break;
                    }
                    Err(Failure::Helm(text)) => public_errors.push(text),
                    Err(Failure::Other(_) | Failure::HelmTooOld) => break,
                    Err(transient) => return Err(failed(&transient, &[])),
                }
            }
        }
        let Output { crds, templates } = output.map_err(|failure| failed(&failure, &public_errors))?;

        let mut basis = Basis {
            inputs: inputs.digest.clone(),
            content: Some(inputs.content_digest.clone()),
            is_sensitive,
            ..Basis::default()
        };
        if let Some(Destination { origin, .. }) = destination {
            let RenderOrigin { render_request, is_upgrade, later_revision, .. } = origin.clone();
            basis = Basis { render_request, is_upgrade, later_revision, ..basis };
        }
        let discovery = cluster.map(|(_, discovery)| (discovery.clone(), inputs.asked_apis()));
        let finish = move || {
            let public = stand_in.map(|(places, theirs)| {
                Public::new(places, [&crds, &templates], [&theirs.crds, &theirs.templates])
            });
            let mut render = Render { basis, crds, templates, public };
            if let Some((discovery, asked)) = discovery {
                render.basis.capabilities = capabilities_after(&render, discovery, &asked);
            }
            Arc::new(render)
        };
        Ok(Rendered { render: self.limits.run_blocking(finish).await, found })
    }

    /// Dropping this closes the socket, at which the renderer stops Helm.
    async fn run(
        &self,
        request: impl FnOnce() -> Request,
        lookups: &mut Lookups,
        cluster: Option<(&Cluster, &Discovery)>,
        owner: Option<Owner<'_>>,
    ) -> Result<Output, Failure> {
        let lost = |error: io::Error| Failure::Transient(format!("cannot reach the renderer: {error}"));
        let mut channel = self.helm.connect(Tool::Helm, self.limits).await.map_err(lost)?;
        let exchange =
            async {
                channel.send(request()).await.map_err(lost)?;
                loop {
                    match channel.receive().await.map_err(lost)? {
                        Reply::Done(result) => return result,
                        Reply::Lookup(lookup) => {
                            channel.set_waiting(true);
                            let found = lookups.answer(lookup, cluster).await?;
                            channel.set_waiting(false);
                            channel
                                .send(Answer(found.map(|found| {
                                    owner.iter().fold(found, |found, owner| owner.annotate(found))
                                })))
                                .await
                                .map_err(lost)?;
                        }
                    }
                }
            };
        let late = |_| Err(Failure::Other("the renderer does not answer in time".to_owned()));
        timeout(DEADLINE, exchange).await.unwrap_or_else(late)
    }
}

impl Request {
    fn new(
        inputs: &ChartInputs,
        destination: Option<&Destination<'_>>,
        values: String,
        skips_schema: bool,
    ) -> Self {
        Self {
            chart: ByteString(inputs.chart.archive.to_vec()),
            release_name: inputs.release_name.clone(),
            namespace: inputs.namespace.clone(),
            values,
            skips_crds: inputs.skips_crds,
            skips_schema,
            is_upgrade: destination.is_some_and(|destination| destination.origin.is_upgrade),
            later_revision: destination.and_then(|destination| destination.origin.later_revision),
            discovery: destination.map(|destination| destination.discovery.clone()),
        }
    }
}

/// What the cluster will serve once the render is applied.
fn capabilities_after(render: &Render, mut discovery: Discovery, asked: &BTreeSet<String>) -> Capabilities {
    let documents = render.crds.iter().chain(&render.templates).map(|document| document.json.get());
    let may_define = |json: &&str| {
        !asked.is_empty()
            && json.len() <= MAX_OBJECT_BYTES
            && (json.contains("CustomResourceDefinition") || json.contains("APIService"))
    };
    for object in documents.filter(may_define).filter_map(|json| serde_json::from_str::<Value>(json).ok()) {
        items(&object["items"]).iter().chain([&object]).for_each(|object| discovery.add_definition(object));
    }
    discovery.capabilities(asked)
}
