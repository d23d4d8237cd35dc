//! Downloads a manifest's chart, URLs and OCI artifacts from the user's machine.

use crate::{
    api::{
        Blocker, Reason,
        manifest::{ManagedManifestSpec, SourceKind},
    },
    fetch::{Fetch, SourceHosts},
    render::{Sources, artifact::Artifacts},
};

/// `secrets` has those of [`ManagedManifestSpec::credentials`] that exist.
pub async fn download_all(spec: &ManagedManifestSpec, secrets: &Sources) -> Result<Artifacts, Blocker> {
    let mut artifacts = Artifacts::new();
    for remote in spec.remotes() {
        let secret = |name: &String| {
            let not_found = || Blocker::new(Reason::WaitingForSource, format!("Secret {name} not found"));
            secrets.get(&(SourceKind::Secret, name.clone())).cloned().ok_or_else(not_found)
        };
        let credentials = remote.credentials.as_ref().map(secret).transpose()?;
        let hosts = SourceHosts::default();
        let fetch =
            Fetch { namespace: String::new(), remote: remote.clone(), credentials, hosts, known: None };
        artifacts.insert(remote, fetch.run().await?.artifact);
    }
    Ok(artifacts)
}
