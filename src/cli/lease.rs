//! Whether an operator runs, as far as the Leases of its leader election show.

use k8s_openapi::{
    api::coordination::v1::Lease,
    jiff::{Timestamp, fmt::rfc2822},
};
use kube::{
    Client, Resource, ResourceExt,
    api::{ListParams, ObjectList, Request},
    client::Body,
};

use super::arguments::dns_label;
use crate::{
    api::{Key, printable},
    operator::{LEASE_LABEL, is_held, runtime::leader::serves},
};

#[derive(clap::Args)]
pub struct LeaseArgs {
    /// Where to look for the operator's Lease, if you may not list Leases in all namespaces
    #[arg(long, value_name = "NAMESPACE", default_value = "whenready", value_parser = dns_label)]
    operator_namespace: String,
}

/// It is empty if the user may not read them, or if the operator runs without leader election.
#[derive(Default)]
pub struct Leases {
    leases: Vec<Lease>,
    /// The API server's time, because the user's clock may be wrong.
    now: Timestamp,
}

impl LeaseArgs {
    pub async fn read(&self, client: &Client) -> Leases {
        match list(client, None).await {
            Some(leases) => leases,
            None => list(client, Some(&self.operator_namespace)).await.unwrap_or_default(),
        }
    }
}

async fn list(client: &Client, namespace: Option<&str>) -> Option<Leases> {
    let request =
        Request::new(Lease::url_path(&(), namespace)).list(&ListParams::default().labels(LEASE_LABEL));
    let response = client.send(request.ok()?.map(Body::from)).await.ok()?;
    let (head, body) = Some(response).filter(|response| response.status().is_success())?.into_parts();
    let now = rfc2822::DateTimeParser::new().parse_timestamp(head.headers.get(http::header::DATE)?).ok()?;
    let list: ObjectList<Lease> = serde_json::from_slice(&body.collect_bytes().await.ok()?).ok()?;
    Some(Leases { leases: list.items, now })
}

impl Leases {
    /// The Lease of an operator that runs and serves the namespace. `None` stands for any namespace.
    pub fn held_for(&self, namespace: Option<&str>) -> Option<Key> {
        let mut held = self.leases.iter().filter(|lease| is_held(lease, self.now));
        held.find(|lease| namespace.is_none_or(|namespace| serves(lease, namespace))).map(Key::of)
    }
    /// Says so if the namespace has an operator that should hold a Lease, and none does.
    pub fn missing_operator(&self, namespace: &str) -> Option<String> {
        let relevant: Vec<_> = self.leases.iter().filter(|lease| serves(lease, namespace)).collect();
        if relevant.iter().any(|lease| is_held(lease, self.now)) {
            return None;
        }
        let renewed = |lease: &Lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0);
        let last = relevant.into_iter().max_by_key(|lease| (renewed(lease), lease.name_any()))?;
        let since = renewed(last).map(|time| format!(" since {time:.0}")).unwrap_or_default();
        Some(printable(&format!(
            "no operator is running: nobody has held the Lease {}{since}",
            Key::of(last)
        )))
    }
}
