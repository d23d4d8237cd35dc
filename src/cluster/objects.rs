//! The requests about one object.

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::{Cause, Cluster, Error, ServedKind, discovery::base_path, transport::Call};
use crate::{
    api::{
        Blocker, Reason,
        manifest::{SourceKind, TargetConfigMapRef},
    },
    object::{Live, Manager, ObjectId},
    render::source::SourceData,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What must be true of the live object for an apply to go through.
#[derive(Clone, Copy)]
pub enum Guard<'a> {
    None,
    /// There is none.
    Absent,
    Uid(&'a str),
    /// It has not changed since this was read.
    Unchanged(&'a Live),
}

#[derive(Clone, Copy)]
pub struct ObjectApi<'a> {
    pub(super) cluster: &'a Cluster,
    pub resource: &'a ServedKind,
    pub id: &'a ObjectId,
}

impl Cluster {
    pub fn object<'a>(&'a self, resource: &'a ServedKind, id: &'a ObjectId) -> ObjectApi<'a> {
        ObjectApi { cluster: self, resource, id }
    }

    /// The content of a ConfigMap of variables, or what there is to wait for.
    pub async fn variables(&self, reference: &TargetConfigMapRef) -> Result<SourceData, Blocker> {
        let id = ObjectId::new("", "ConfigMap", &reference.namespace, &reference.name);
        let found = self.object(&ServedKind::config_maps(), &id).get().await;
        let state = match found
            .map(|live| live.map(|live| SourceData::of_object(SourceKind::ConfigMap, live.json())))
        {
            Ok(Some(data)) if !data.is_empty() => return Ok(data),
            Ok(Some(_)) => "is empty".to_owned(),
            Ok(None) => "not found".to_owned(),
            Err(error) => format!("cannot be read: {}", error.describe(false)),
        };
        Err(Blocker::new(Reason::WaitingForVariable, format!("{id} on the target {state}")))
    }
}

impl ObjectApi<'_> {
    /// `None` only if the server says that this very object is not there.
    pub async fn get(&self) -> Result<Option<Live>, Error> {
        match self.call(Call::get(self.path())).await {
            Err(error) if matches!(error.cause(), Cause::ObjectMissing | Cause::NamespaceMissing) => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn apply(
        &self,
        mut body: Value,
        manager: &Manager,
        guard: Guard<'_>,
        force: bool,
    ) -> Result<Live, Error> {
        match guard {
            Guard::None => {}
            // No object has this version, so one that exists is a conflict. Creating ignores it.
            Guard::Absent => body["metadata"]["resourceVersion"] = json!("1"),
            Guard::Uid(uid) => body["metadata"]["uid"] = json!(uid),
            Guard::Unchanged(live) => {
                body["metadata"]["uid"] = json!(live.uid());
                body["metadata"]["resourceVersion"] = json!(live.resource_version());
            }
        }
        self.call(Call::apply(self.apply_path(manager, force), &body)).await
    }

    /// What an apply would make of the object.
    pub async fn dry_run(&self, body: &Value, manager: &Manager, force: bool) -> Result<Live, Error> {
        self.call(Call::apply(self.apply_path(manager, force) + "&dryRun=All", body)).await
    }

    fn apply_path(&self, manager: &Manager, force: bool) -> String {
        format!("{}?fieldManager={}&force={force}", self.path(), escape(manager.as_str()))
    }

    pub async fn merge_patch(&self, patch: &Value) -> Result<Live, Error> {
        let call = Call::with_body(Method::PATCH, self.path(), patch);
        self.call(Call { content_type: "application/merge-patch+json", ..call }).await
    }

    /// Deletes exactly what was read.
    pub async fn delete(&self, live: &Live) -> Result<(), Error> {
        let options = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            // A Job's default would leave its pods running.
            "propagationPolicy": "Background",
            "preconditions": {"uid": live.uid(), "resourceVersion": live.resource_version()},
        });
        self.call::<IgnoredAny>(Call::with_body(Method::DELETE, self.path(), &options)).await.map(drop)
    }

    /// Checks, by dry run, that only the existing object stands in the way of creating `body`.
    pub async fn could_create(&self, body: &Value) -> Result<(), Error> {
        let path = format!("{}?dryRun=All&fieldValidation=Strict", self.collection());
        match self.call::<IgnoredAny>(Call::with_body(Method::POST, path, body)).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, Error> {
        self.cluster.transport.call(&call).await.inspect_err(|error| {
            if error.cause() == Cause::KindMissing {
                self.cluster.forget(&self.resource.gvk);
            }
        })
    }

    fn collection(&self) -> String {
        let (base, plural) = (base_path(&self.resource.gvk), &self.resource.plural);
        match self.id.namespace.as_str() {
            "" => format!("{base}/{plural}"),
            namespace => format!("{base}/namespaces/{}/{plural}", escape(namespace)),
        }
    }

    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.id.name))
    }
}

pub(super) fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}
