//! The reads that a render needs: discovery, Helm's own release records, and the chart's lookups.

use std::ops::ControlFlow;

use serde_json::{Value, value::RawValue};

use super::{Cause, Cluster, Error, collection::Collection, objects::escape, transport::Call};
use crate::chart::discovery::Discovery;

/// Aggregated discovery gives all groups in one response. It is a beta in Kubernetes 1.29.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

impl Cluster {
    pub async fn discover_all(&self) -> Result<Discovery, Error> {
        let mut discovery = Discovery::new(self.transport.call(&Call::get("/version")).await?);
        for path in ["/api", "/apis"] {
            let list: Value = self.transport.call(&Call { accept: AGGREGATED, ..Call::get(path) }).await?;
            if list["kind"] != "APIGroupDiscoveryList" {
                return Err(Error::Unreachable("the server does not offer aggregated discovery".to_owned()));
            }
            discovery.add_groups(&list);
        }
        Ok(discovery)
    }

    /// Whether Helm itself has deployed this release. Credentials that may not list Secrets find none.
    pub async fn has_helm_release(&self, namespace: &str, name: &str) -> Result<bool, Error> {
        let records = Collection {
            path: format!("/api/v1/namespaces/{}/secrets", escape(namespace)),
            query: format!("labelSelector={}&", escape(&format!("owner=helm,status=deployed,name={name}"))),
            metadata_only: true,
        };
        let mut is_found = false;
        let note = |_| {
            is_found = true;
            Ok(ControlFlow::Break(()))
        };
        match self.transport.list(&records, note).await {
            Err(error) if error.cause() != Cause::Forbidden => Err(error),
            _ => Ok(is_found),
        }
    }

    /// One object or, with an empty name, a list. `None` if there is none.
    pub async fn read_any(
        &self,
        api_version: &str,
        plural: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Box<RawValue>>, Error> {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { "" } else { "namespaces" };
        let parts = [root].into_iter().chain(api_version.split('/')).chain([scope, namespace, plural, name]);
        let mut path = String::new();
        for part in parts.filter(|part| !part.is_empty()) {
            // The server decodes the path before it routes the request.
            if matches!(part, "." | "..") || part.contains(['/', '%']) {
                return Ok(None);
            }
            path = format!("{path}/{}", escape(part));
        }
        match self.transport.call(&Call::get(path)).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            result => result.map(Some),
        }
    }
}
