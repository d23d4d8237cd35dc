//! `spec.notify`, and what the operator remembers of the messages that it sends.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::manifest::source::NameRef;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receiver {
    /// A Secret in this namespace with `url`, and optionally `format` (`json` or `slack`), `signingKey` and `ca.crt`.
    pub secret_ref: NameRef,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NotificationStatus {
    /// The fault that has not ended yet.
    pub fault: Option<OpenFault>,
    /// The latest rollout outcomes and requests for approval that need no further message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub announced: Vec<String>,
    /// The messages that a receiver has not accepted yet, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Notification>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenFault {
    /// When the part of it began that no message has told of yet.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub since: Option<MicroTime>,
    /// The first target that has that part.
    pub target: Option<String>,
    /// Whether any part of it was told, so that its end is told too.
    pub was_announced: bool,
    /// The targets whose faults were told. An empty name stands for the resource as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub announced: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    /// The Secrets that name its remaining receivers, each as `NAME`, or as `default/NAME` in the operator's namespace.
    pub receivers: Vec<String>,
    /// What has happened.
    #[serde(rename = "type")]
    pub kind: NotificationType,
    /// When it has happened.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: MicroTime,
    /// A machine-readable word for the resource's state.
    pub reason: String,
    /// A human-readable explanation.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NotificationType {
    #[serde(rename = "fault.started")]
    FaultStarted,
    #[serde(rename = "fault.ended")]
    FaultEnded,
    #[serde(rename = "approval.needed")]
    ApprovalNeeded,
    #[serde(rename = "rollout.ended")]
    RolloutEnded,
}
