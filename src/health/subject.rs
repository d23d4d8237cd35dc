//! A live object as the rules look at it.

use serde_json::Value;

use super::status::{Detail, Health};
use crate::object::items;

/// The first rule that does not hold gives the status.
pub(super) type Assessment = Result<(), Health>;

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Assessment {
    if holds { Ok(()) } else { Err(Health::Progressing(Detail::new(otherwise()))) }
}

/// An object, and the status or the part of it that is looked at.
#[derive(Clone, Copy)]
pub(super) struct Object<'a>(pub &'a Value, pub &'a Value);

impl<'a> Object<'a> {
    pub fn with_status(self, status: &'a Value) -> Self {
        Self(self.0, status)
    }

    pub fn status(self, field: &str) -> &'a Value {
        &self.1[field]
    }

    fn count(self, field: &str) -> i64 {
        self.status(field).as_i64().unwrap_or(0)
    }

    pub fn replicas(self) -> i64 {
        self.0["spec"]["replicas"].as_i64().unwrap_or(1)
    }

    pub fn is_current(self, observed: &Value) -> bool {
        // Argo Rollouts writes the number as a string.
        let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
        match (observed, self.0["metadata"]["generation"].as_i64()) {
            (Some(observed), Some(generation)) => observed >= generation,
            _ => true,
        }
    }

    pub fn condition(self, kind: &str) -> &'a Value {
        items(self.status("conditions")).iter().find(|c| c["type"] == kind).unwrap_or(&Value::Null)
    }

    fn detail(self, kind: &str, state: &str) -> Detail {
        Self::describe(self.condition(kind), kind, state)
    }

    pub fn describe(condition: &Value, kind: &str, state: &str) -> Detail {
        let texts = ["message", "reason"].iter().filter_map(|field| condition[field].as_str());
        Detail::new(format!("{kind} is {state}"))
            .quoting(texts.into_iter().find(|text| !text.is_empty()).unwrap_or(""))
    }

    pub fn is_observed(self, must_report: bool) -> Assessment {
        let observed = self.status("observedGeneration");
        let holds = self.is_current(observed) && (observed.is_number() || !must_report);
        require(holds, || "its controller has not seen this generation yet".into())
    }

    pub fn has(self, kind: &str) -> Assessment {
        let condition = self.condition(kind);
        let current = self.is_current(&condition["observedGeneration"]);
        require(current, || format!("its {kind} condition is for an older generation"))?;
        if condition["status"] == "True" {
            Ok(())
        } else {
            Err(Health::Progressing(self.detail(kind, "not True")))
        }
    }

    pub fn has_condition(self, kind: &str, status: &str) -> bool {
        let condition = self.condition(kind);
        condition["status"] == status && self.is_current(&condition["observedGeneration"])
    }

    fn fails_on(self, kind: &str, status: &str) -> Assessment {
        if self.has_condition(kind, status) { Err(Health::Failed(self.detail(kind, status))) } else { Ok(()) }
    }

    pub fn reaches(self, field: &str, wanted: i64, what: &str) -> Assessment {
        require(self.count(field) >= wanted, || format!("{} of {wanted} {what}", self.count(field)))
    }

    fn has_no_surplus(self) -> Assessment {
        require(self.count("replicas") <= self.replicas(), || "old replicas are still running".into())
    }

    pub fn deployment(self) -> Assessment {
        self.fails_on("ReplicaFailure", "True")?;
        if self.condition("Progressing")["reason"] == "ProgressDeadlineExceeded" {
            return Err(Health::Failed(self.detail("Progressing", "False")));
        }
        self.reaches("updatedReplicas", self.replicas(), "replicas updated")?;
        self.has_no_surplus()?;
        self.reaches("availableReplicas", self.replicas(), "replicas available")
    }

    pub fn stateful_set(self) -> Assessment {
        self.reaches("readyReplicas", self.replicas(), "replicas ready")?;
        self.has_no_surplus()?;
        let strategy = &self.0["spec"]["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Ok(());
        }
        let partition = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
        self.reaches("updatedReplicas", self.replicas().saturating_sub(partition), "replicas updated")
    }

    pub fn daemon_set(self) -> Assessment {
        let wanted = self.count("desiredNumberScheduled");
        if self.0["spec"]["updateStrategy"]["type"] != "OnDelete" {
            self.reaches("updatedNumberScheduled", wanted, "pods updated")?;
        }
        self.reaches("numberAvailable", wanted, "pods available")
    }

    pub fn job(self) -> Assessment {
        self.fails_on("Failed", "True")?;
        if self.0["spec"]["suspend"] == true { Ok(()) } else { self.has("Complete") }
    }

    pub fn claim(self) -> Assessment {
        let spec = &self.0["spec"];
        // The scheduler sets this annotation when it has found a node for the first consumer.
        let is_unused = self.status("phase") == "Pending"
            && spec["volumeName"].is_null()
            && self.0["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_null();
        match spec["storageClassName"].as_str().filter(|class| (1..=253).contains(&class.len())) {
            Some(class) if is_unused => Err(Health::Unbound { class: class.to_owned() }),
            _ => require(self.status("phase") == "Bound", || "not bound".into()),
        }
    }

    pub fn pod(self) -> Assessment {
        let crashing = |container: &Value| container["state"]["waiting"]["reason"] == "CrashLoopBackOff";
        match self.status("phase").as_str() {
            Some("Succeeded") => Ok(()),
            Some("Failed") => Err(Health::Failed(Detail::new("the pod failed"))),
            _ => {
                if items(self.status("containerStatuses")).iter().any(crashing) {
                    return Err(Health::Failed(Detail::new("a container keeps crashing")));
                }
                self.has("Ready")
            }
        }
    }

    pub fn definition(self) -> Assessment {
        self.fails_on("NamesAccepted", "False")?;
        self.has("Established")
    }
}
