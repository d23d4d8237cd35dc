//! Writes a Delivery's outputs to a ConfigMap or a Secret beside it, and keeps them there.
//!
//! The Delivery owns that object, so Kubernetes deletes it with the Delivery.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::{
    api::{
        Blocker, Delivery, Key, Lifecycle, OUTPUT_ANNOTATION, OutputRef, Reason, manifest::source::SourceKind,
    },
    delivery::{Error, OutputValues},
    operator::{context::Context, runtime::sources::source_api},
    task::{Alarm, Waker},
};

/// After the API server has refused the write.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct OutputWriter(Option<Box<LastWrite>>);

struct LastWrite {
    destination: OutputRef,
    values: OutputValues,
    refusal: Option<Blocker>,
    /// Fires when the ConfigMap or the Secret changes.
    changed: Waker,
    retry_at: Option<Instant>,
}

impl OutputWriter {
    /// See [`Record::save_outputs`](crate::delivery::Record::save_outputs). It sends no request while nothing has changed.
    pub async fn save(
        &mut self,
        context: &Context,
        delivery: &Delivery,
        (old, new): (Option<&OutputRef>, Option<(&OutputRef, OutputValues)>),
        waker: &Waker,
        alarm: &Alarm,
    ) -> Result<Option<Blocker>, Error> {
        let api = |output: &OutputRef| source_api(&context.client, output.kind, &Key::of(delivery).namespace);
        self.0.take_if(|last| {
            new.as_ref().is_none_or(|(destination, values)| {
                last.destination != **destination || last.values != *values
            }) || last.changed.has_fired()
                || last.retry_at.is_some_and(|at| alarm.is_due_or_set(at))
        });
        let old = old.filter(|old| new.as_ref().is_none_or(|(destination, _)| old != destination));
        if let Some((destination, values)) = new.filter(|_| self.0.is_none()) {
            let changed = waker.child();
            context.sources.subscribe(
                destination.kind,
                Key::of(delivery).sibling(&destination.name),
                &changed,
            );
            let refusal = match write(&api(destination), destination, delivery, &values).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 413 | 422) => {
                    Some(refusal(destination, status.code))
                }
                result => result.map_err(Error::during("write an output"))?.err(),
            };
            let is_refused = refusal.as_ref().is_some_and(|blocker| blocker.reason != Reason::Conflict);
            let retry_at = is_refused.then(|| Instant::now() + RETRY_INTERVAL).inspect(|at| alarm.set(*at));
            self.0 = Some(Box::new(LastWrite {
                destination: destination.clone(),
                values,
                refusal,
                changed,
                retry_at,
            }));
        }
        let refusal = self.0.as_ref().and_then(|last| last.refusal.clone());
        if let Some(old) = old.filter(|_| refusal.is_none()) {
            delete(&api(old), old, delivery).await?;
        }
        Ok(refusal)
    }
}

async fn delete(api: &Api<DynamicObject>, output: &OutputRef, delivery: &Delivery) -> Result<(), Error> {
    let found = api.get_opt(&output.name).await.map_err(Error::during("read an output"))?;
    let Some(found) = found.filter(|found| is_output_of(found, delivery)) else { return Ok(()) };
    let preconditions = Preconditions { uid: found.uid(), resource_version: found.resource_version() };
    match api.delete(&output.name, &DeleteParams::default().preconditions(preconditions)).await {
        // The permission has been withdrawn since. It still goes with the Delivery.
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(()),
        result => result.map(drop).map_err(Error::during("delete an output")),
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
