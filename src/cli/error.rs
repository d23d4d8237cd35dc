//! Why a command has failed.

use crate::{api::Blocker, delivery::error::cause};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the management cluster: {0}")]
    Config(String),
    #[error("whenready's CRDs are not installed in this cluster")]
    NotInstalled,
    #[error("cannot {0}: {cause}", cause = cause(&**.1))]
    Api(String, Box<kube::Error>),
    #[error("cannot {0}: {1}")]
    Io(String, std::io::Error),
    #[error(transparent)]
    Controller(#[from] crate::delivery::Error),
    #[error("{0}")]
    Input(String),
}

impl Error {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Api(_, error) if matches!(&**error, kube::Error::Api(status) if status.code == 403))
    }
}

impl From<Blocker> for Error {
    fn from(blocker: Blocker) -> Self {
        Self::Input(blocker.message)
    }
}
