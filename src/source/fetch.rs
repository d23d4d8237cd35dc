//! Downloads charts, OCI artifacts and files. Every response has a size limit and a deadline.
//!
//! No message quotes a response, because the address is the user's choice and the network is the operator's.

use bytes::Bytes;

use super::{
    address,
    address::SourceHosts,
    artifact::{Artifact, Download, MAX_DOWNLOAD_BYTES, require_digest},
    client::Client,
    data::SourceData,
    error::Error,
    login::Credentials,
    oci,
    oci::Repository,
};
use crate::{
    api::{Address, Blocker, Reason, Remote},
    helm::{Chart, repository, version},
    task::Limits,
};

/// Whether asking again could give other content.
pub fn may_change(remote: &Remote) -> bool {
    remote.sha256.is_none()
        && match &remote.address {
            Address::Chart { repo, version, .. } => repo.starts_with("oci://") || !version::is_exact(version),
            Address::Oci(reference) => !reference.contains("@sha256:"),
            Address::Url(_) => false,
        }
}

/// One download, for a manifest in `namespace`.
pub struct Fetch {
    pub limits: &'static Limits,
    pub namespace: String,
    pub remote: Remote,
    /// The content of the Secret that `remote` names.
    pub credentials: Option<SourceData>,
    pub hosts: SourceHosts,
    /// The last download. It is returned if it is still the right one.
    pub known: Option<Download>,
}

impl Fetch {
    pub async fn run(self) -> Result<Download, Blocker> {
        let result = Box::pin(self.download()).await;
        result.map_err(|error| {
            Blocker::new(Reason::FetchFailed, error.to_string()).within(&self.remote.address)
        })
    }

    async fn download(&self) -> Result<Download, Error> {
        let known = self.known.as_ref();
        let (Address::Chart { repo: location, .. } | Address::Url(location) | Address::Oci(location)) =
            &self.remote.address;
        let origin = address::Url::parse(&address::as_https(location))?;
        let credentials = Credentials::read(self.credentials.as_ref(), origin.host())?;
        let _turn = self.limits.downloads.acquire((&self.namespace, origin.host()), 1).await;
        let client = Client::new(origin, credentials, self.hosts.clone())?;
        let download = match &self.remote.address {
            Address::Chart { repo, chart, version } if repo.starts_with("oci://") => {
                Repository::new(client, &format!("{}/{chart}", repo.trim_end_matches('/')))?
                    .chart(version, known)
                    .await?
            }
            Address::Chart { chart, version, .. } => {
                repository::chart(self.limits, &client, chart, version, known, self.remote.sha256.is_some())
                    .await?
            }
            Address::Oci(reference) => {
                let (name, tag) = oci::split_reference(reference)?;
                Repository::new(client, name)?.artifact(tag, known).await?
            }
            Address::Url(_) => {
                let response = client.get(client.origin(), &[]).await?;
                let bytes =
                    response.success("the file was not found")?.read("the file", MAX_DOWNLOAD_BYTES).await?;
                Download { artifact: Artifact::new(bytes), identity: String::new(), etag: None }
            }
        };
        if let Some(wanted) = &self.remote.sha256 {
            require_digest(&download.artifact, wanted)?;
        }
        let is_new = known.is_none_or(|known| known.artifact.sha256 != download.artifact.sha256);
        if let (true, Address::Chart { version, .. }) = (is_new, &self.remote.address) {
            let archive = download.artifact.bytes.clone();
            let known =
                known.filter(|_| !version::is_exact(version)).map(|known| known.artifact.bytes.clone());
            self.limits.run_blocking(move || check_chart(archive, known)).await?;
        }
        Ok(download)
    }
}

/// `known` is what the same range has led to before. An index can lose a version by accident, and a downgrade
/// would prune what that version added.
fn check_chart(archive: Bytes, known: Option<Bytes>) -> Result<(), Error> {
    let offered = Chart::read(archive)?.version;
    match known.and_then(|known| Chart::read(known).ok()).map(|chart| chart.version) {
        Some(known) if version::parse(&offered) < version::parse(&known) => {
            Err(Error::Downgrade { known, offered })
        }
        _ => Ok(()),
    }
}
