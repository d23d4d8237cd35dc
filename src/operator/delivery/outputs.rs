//! Writes a Delivery's outputs to a ConfigMap or a Secret beside it, and keeps them there.
//!
//! The Delivery owns that object, so Kubernetes deletes it with the Delivery.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{Inputs, Reconciler};
use crate::{
    api::{
        Blocker, Delivery, Key, Lifecycle, OUTPUT_ANNOTATION, OutputRef, Reason, manifest::source::SourceKind,
    },
    delivery::{OutputReader, OutputValues},
    manifest::{Outputs, Revision, TargetValues},
    operator::{error::Error, runtime::sources::source_api},
    task::Waker,
};

/// After the API server has refused the write.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct OutputState {
    revision: Weak<Revision>,
    target_values: TargetValues,
    outputs: Outputs,
    reader: OutputReader,
    last_write: Option<LastWrite>,
}

struct LastWrite {
    values: OutputValues,
    result: Result<(), Blocker>,
    /// Fires when the ConfigMap or the Secret changes.
    changed: Waker,
    retry_at: Option<Instant>,
}

impl Reconciler {
    /// Returns what keeps the outputs from being there. The last values stay while any is missing.
    /// With `afresh`, the values are read even if no watch has reported a change.
    pub(super) async fn sync_outputs(
        &mut self,
        inputs: Inputs<'_>,
        revision: &Arc<Revision>,
        afresh: bool,
    ) -> Result<Option<Blocker>, Error> {
        let target_values = revision.template.target_values(inputs.target);
        let kept = self.outputs.take().filter(|state| {
            state.revision.as_ptr() == Arc::as_ptr(revision)
                && state.target_values == target_values
                && state.reader.is_for(inputs.session)
        });
        let mut state = match kept {
            Some(state) => state,
            None => match revision.outputs_for(&inputs.target.name_any(), &target_values) {
                Err(blocker) => return Ok(Some(blocker)),
                Ok(None) => return self.replace_output(None).await.map(|()| None),
                Ok(Some(outputs)) => Box::new(OutputState {
                    revision: Arc::downgrade(revision),
                    reader: self.engine.output_reader(inputs.session.clone()),
                    last_write: None,
                    target_values,
                    outputs,
                }),
            },
        };
        let result = match state.reader.read(&state.outputs, afresh, inputs.alarm).await {
            Ok(values) => self.write_if_due(&mut state, values, inputs).await?,
            Err(blocker) => Err(blocker),
        };
        self.outputs = Some(state);
        Ok(result.err())
    }

    async fn write_if_due(
        &mut self,
        state: &mut OutputState,
        values: OutputValues,
        inputs: Inputs<'_>,
    ) -> Result<Result<(), Blocker>, Error> {
        let is_current = |last: &&LastWrite| {
            last.values == values
                && !last.changed.has_fired()
                && last.retry_at.is_none_or(|at| !inputs.alarm.is_due_or_set(at))
        };
        if let Some(last) = state.last_write.as_ref().filter(is_current) {
            return Ok(last.result.clone());
        }
        let (destination, delivery) = (&state.outputs.destination, self.record.delivery().clone());
        let changed = self.waker.child();
        self.context.sources.subscribe(
            destination.kind,
            Key::of(&*delivery).sibling(&destination.name),
            &changed,
        );
        let result = match write(&self.output_api(destination), destination, &delivery, &values).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 413 | 422) => {
                Err(refusal(destination, status.code))
            }
            result => result.map_err(Error::during("write an output"))?,
        };
        if result.is_ok() {
            self.replace_output(Some(destination.clone())).await?;
        }
        let is_refused = result.as_ref().is_err_and(|blocker| blocker.reason != Reason::Conflict);
        let retry_at =
            is_refused.then(|| Instant::now() + RETRY_INTERVAL).inspect(|at| inputs.alarm.set(*at));
        state.last_write = Some(LastWrite { values, result: result.clone(), changed, retry_at });
        Ok(result)
    }

    /// Records where the outputs are now, and deletes what they were written to before.
    async fn replace_output(&mut self, new: Option<OutputRef>) -> Result<(), Error> {
        if let Some(old) = self.record.output.as_ref().filter(|old| Some(*old) != new.as_ref()) {
            let api = self.output_api(old);
            let found = api.get_opt(&old.name).await.map_err(Error::during("read an output"))?;
            if let Some(found) = found.filter(|found| is_output_of(found, self.record.delivery())) {
                let preconditions =
                    Preconditions { uid: found.uid(), resource_version: found.resource_version() };
                match api.delete(&old.name, &DeleteParams::default().preconditions(preconditions)).await {
                    // The permission has been withdrawn since. It still goes with the Delivery.
                    Err(kube::Error::Api(status)) if status.code == 403 => {}
                    result => drop(result.map_err(Error::during("delete an output"))?),
                }
            }
        }
        self.record.output = new;
        Ok(())
    }

    fn output_api(&self, output: &OutputRef) -> Api<DynamicObject> {
        source_api(&self.context.client, output.kind, &Key::of(&**self.record.delivery()).namespace)
    }
}

/// The inner error is for an object that is not this Delivery's.
async fn write(
    api: &Api<DynamicObject>,
    output: &OutputRef,
    delivery: &Delivery,
    values: &OutputValues,
) -> Result<Result<(), Blocker>, kube::Error> {
    let encode =
        |text: &String| if output.kind == SourceKind::Secret { STANDARD.encode(text) } else { text.clone() };
    let mut data: Map<_, _> = values.iter().map(|(name, text)| (name.clone(), json!(encode(text)))).collect();
    let owners: Vec<_> = delivery.owner_ref(&()).into_iter().collect();
    let Some(found) = api.get_opt(&output.name).await? else {
        let metadata = json!({"name": output.name, "annotations": {OUTPUT_ANNOTATION: mark(delivery)}, "ownerReferences": owners});
        let object = json!({"apiVersion": "v1", "kind": output.kind, "metadata": metadata, "data": data});
        let object = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
        return api.create(&PostParams::default(), &object).await.map(|_| Ok(()));
    };
    if !is_output_of(&found, delivery) {
        let message = match found.annotation(OUTPUT_ANNOTATION) {
            Some(other) => format!(
                "{output} is the output of {other}; with several targets, put << target.name >> in its name"
            ),
            None => format!("{output} exists, and whenready did not create it as this output"),
        };
        return Ok(Err(Blocker::new(Reason::Conflict, message)));
    }
    let old = found.data["data"].as_object();
    if old != Some(&data) || found.owner_references() != owners {
        old.into_iter().flat_map(Map::keys).for_each(|key| _ = data.entry(key).or_insert(Value::Null));
        let metadata = json!({"resourceVersion": found.resource_version(), "ownerReferences": owners});
        api.patch(
            &output.name,
            &PatchParams::default(),
            &Patch::Merge(json!({"metadata": metadata, "data": data})),
        )
        .await?;
    }
    Ok(Ok(()))
}

/// It is made of names, so that a Delivery that was replaced or restored finds its output again.
fn mark(delivery: &Delivery) -> String {
    format!("{}/{}", delivery.spec.manifest_name, delivery.spec.target_name)
}

fn is_output_of(object: &DynamicObject, delivery: &Delivery) -> bool {
    object.annotation(OUTPUT_ANNOTATION) == Some(&mark(delivery))
        && object.data["type"].as_str().is_none_or(|secret_type| secret_type == "Opaque")
}

/// The server's own words are left out, because a webhook's may quote the values.
fn refusal(output: &OutputRef, code: u16) -> Blocker {
    if code == 403 {
        let message = format!(
            "the operator may not write {output}; check the chart's value outputs.enabled, and any quota"
        );
        // A management cluster that is starting refuses everything.
        return Blocker::new(Reason::Forbidden, message).transient_if(true);
    }
    Blocker::new(
        Reason::ApplyFailed,
        format!("the management cluster refuses {output} with status {code}; it may be too large"),
    )
}
