//! The user's kubeconfig, which may not exist yet. There is no fallback to localhost, or to the account of a pod.

use std::path::{Path, PathBuf};

use kube::{
    Config,
    config::{self, KubeConfigOptions, KubeconfigError},
};

use crate::{
    api::{Blocker, Reason},
    target::credentials::document,
};

pub enum Kubeconfig {
    /// They are read again for each connection, and merged as kubectl merges them.
    Files(Vec<PathBuf>),
    /// What a pipe has given.
    Bytes(Vec<u8>),
}

impl Kubeconfig {
    /// Whether it may yet become usable.
    pub(super) fn may_change(&self) -> bool {
        matches!(self, Self::Files(_))
    }

    /// Equal bytes give the same configuration. All files must exist, or a later one could name another cluster.
    pub(super) fn read(&self) -> Result<Vec<Vec<u8>>, Blocker> {
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(|error| incomplete(format!("cannot read {}: {error}", path.display())))
        };
        match self {
            Self::Files(paths) => paths.iter().map(read).collect(),
            Self::Bytes(bytes) => Ok(vec![bytes.clone()]),
        }
    }

    pub(super) async fn parse(
        &self,
        contents: &[Vec<u8>],
        context: Option<String>,
    ) -> Result<Config, Blocker> {
        let mut merged = config::Kubeconfig::default();
        for (index, bytes) in contents.iter().enumerate() {
            // The parser's message would quote the credentials.
            let value = document(bytes).map_err(|cause| invalid(&cause))?;
            if value.is_null() {
                return Err(incomplete("it is empty".to_owned()));
            }
            let mut one = serde_json::from_value(value).map_err(|_| invalid("it is not a kubeconfig"))?;
            if let Self::Files(paths) = self {
                make_absolute(&mut one, paths[index].parent().unwrap_or(Path::new("")));
            }
            merged = merged.merge(one).map_err(|error| invalid(&error.to_string()))?;
        }
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| match error {
            KubeconfigError::CurrentContextNotSet => {
                incomplete("it has no current context; set --context".to_owned())
            }
            KubeconfigError::MissingClusterUrl | KubeconfigError::ParseClusterUrl(_) => {
                incomplete("it has no usable server address".to_owned())
            }
            error => incomplete(error.to_string()),
        })
    }
}

/// Paths are relative to the kubeconfig's folder, except for a plugin's name without a slash.
fn make_absolute(config: &mut config::Kubeconfig, folder: &Path) {
    let clusters =
        config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()?.certificate_authority.as_mut());
    let users = config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()).flat_map(|user| {
        let plugin =
            user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|command| command.contains('/'));
        [user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut(), plugin]
    });
    for path in clusters.chain(users.flatten()).filter(|path| !path.is_empty()) {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
}

fn incomplete(message: String) -> Blocker {
    Blocker::new(Reason::CredentialsIncomplete, message)
}

fn invalid(message: &str) -> Blocker {
    Blocker::new(Reason::CredentialsInvalid, message)
}
