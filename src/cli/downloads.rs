//! Downloads a manifest's chart, URLs and OCI artifacts from the user's machine.

use crate::{
    api::{Address, Blocker, ManagedManifestSpec, Reason, manifest::source::SourceKind},
    source::{Artifacts, Download, Fetch, SourceHosts, Sources},
    task::Limits,
};

/// `secrets` has those of [`ManagedManifestSpec::credentials`] that exist. `stored_chart` is the operator's copy
/// of the chart, which stays in use if the download fails or offers a lower version.
pub async fn download_all(
    spec: &ManagedManifestSpec,
    secrets: &Sources,
    stored_chart: Option<Download>,
) -> Result<Artifacts, Blocker> {
    let mut artifacts = Artifacts::new();
    for remote in spec.remotes() {
        let secret = |name: &String| {
            let not_found = || Blocker::new(Reason::WaitingForSource, format!("Secret {name} not found"));
            secrets.get(&(SourceKind::Secret, name.clone())).cloned().ok_or_else(not_found)
        };
        let credentials = remote.credentials.as_ref().map(secret).transpose()?;
        let hosts = SourceHosts::default();
        let known = stored_chart.clone().filter(|_| matches!(remote.address, Address::Chart { .. }));
        let fetch = Fetch {
            limits: Limits::without_grace(),
            namespace: String::new(),
            remote: remote.clone(),
            credentials,
            hosts,
            known: known.clone(),
        };
        artifacts.insert(remote, fetch.run().await.or_else(|blocker| known.ok_or(blocker))?.artifact);
    }
    Ok(artifacts)
}
