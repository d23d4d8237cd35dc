//! A failed request to the cluster that holds the manifests and the records.

use kube::core::Status;

use crate::{
    api::{Blocker, Reason, root_cause},
    target,
};

/// A failed request to the management cluster, or to the target if that holds the records. The reconcile ends, and is tried again.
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

    pub fn on_target(step: &'static str) -> impl FnOnce(target::Error) -> Self {
        move |error| {
            let status =
                Status::failure(&error.describe(true), "").with_code(error.code().unwrap_or_default());
            Self::during(step)(kube::Error::Api(Box::new(status)))
        }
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

/// Even a refusal says nothing about a chart. A management cluster that is starting refuses everything.
pub fn render_failure(error: &Error) -> Blocker {
    Blocker::new(Reason::RenderFailed, error.to_string()).transient_if(true)
}

/// What went wrong with a request, in the API server's own words if it answered.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = root_cause(error);
    root.downcast_ref::<Box<Status>>().map_or_else(|| root.to_string(), |status| status.message.clone())
}
