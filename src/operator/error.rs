//! A failed request to the management cluster.

use super::telemetry::logs::cause;

/// A failed request to the management cluster. The reconcile ends, and is tried again.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {}", cause(&**.source))]
pub struct Error {
    step: &'static str,
    source: Box<kube::Error>,
}

impl Error {
    pub fn during(step: &'static str) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self { step, source: Box::new(source) }
    }

    /// The API server has understood the request, and will not do it.
    pub fn is_refusal(&self) -> bool {
        matches!(&*self.source, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422))
    }

    /// The resource changed or went since it was read, and the watch is about to say so.
    pub fn is_outdated(&self) -> bool {
        matches!(&*self.source, kube::Error::Api(status) if matches!(status.code, 404 | 409))
    }
}
