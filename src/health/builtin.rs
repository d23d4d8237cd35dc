//! The rules for Kubernetes' own kinds: those of kstatus, made stricter where it would say healthy too early.

use super::{
    custom::containers,
    status::{Detail, Health, Rule, Verdict},
    subject::{Assessment, Object, require},
};

/// `None` for a kind without a rule here.
pub(super) fn assess(group: &str, kind: &str, object: Object<'_>) -> Option<Verdict> {
    let assessment = match (group, kind) {
        ("apps", "Deployment") => object.deployment(),
        ("apps", "StatefulSet") => object.stateful_set(),
        ("apps", "DaemonSet") => object.daemon_set(),
        ("apps", "ReplicaSet") => {
            object.reaches("availableReplicas", object.replicas(), "replicas available")
        }
        ("batch", "Job") => object.job(),
        ("", "Pod") => object.pod(),
        ("", "PersistentVolumeClaim") => object.claim(),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => object.definition(),
        ("apiregistration.k8s.io", "APIService") => object.has("Available"),
        _ => return None,
    };
    Some(assessment.err().unwrap_or(Health::Healthy).by(Rule::BuiltIn))
}

impl Object<'_> {
    fn count(self, field: &str) -> i64 {
        self.status(field).as_i64().unwrap_or(0)
    }

    fn replicas(self) -> i64 {
        self.0["spec"]["replicas"].as_i64().unwrap_or(1)
    }

    fn detail(self, kind: &str, state: &str) -> Detail {
        Self::describe(self.condition(kind), kind, state)
    }

    fn has(self, kind: &str) -> Assessment {
        let condition = self.condition(kind);
        let current = self.is_current(&condition["observedGeneration"]);
        require(current, || format!("its {kind} condition is for an older generation"))?;
        if condition["status"] == "True" {
            Ok(())
        } else {
            Err(Health::Progressing(self.detail(kind, "not True")))
        }
    }

    fn has_condition(self, kind: &str, status: &str) -> bool {
        let condition = self.condition(kind);
        condition["status"] == status && self.is_current(&condition["observedGeneration"])
    }

    fn fails_on(self, kind: &str, status: &str) -> Assessment {
        if self.has_condition(kind, status) { Err(Health::Failed(self.detail(kind, status))) } else { Ok(()) }
    }

    fn reaches(self, field: &str, wanted: i64, what: &str) -> Assessment {
        require(self.count(field) >= wanted, || format!("{} of {wanted} {what}", self.count(field)))
    }

    fn has_no_surplus(self) -> Assessment {
        require(self.count("replicas") <= self.replicas(), || "old replicas are still running".into())
    }

    fn deployment(self) -> Assessment {
        self.fails_on("ReplicaFailure", "True")?;
        if self.condition("Progressing")["reason"] == "ProgressDeadlineExceeded" {
            return Err(Health::Failed(self.detail("Progressing", "False")));
        }
        self.reaches("updatedReplicas", self.replicas(), "replicas updated")?;
        self.has_no_surplus()?;
        self.reaches("availableReplicas", self.replicas(), "replicas available")
    }

    fn stateful_set(self) -> Assessment {
        self.reaches("readyReplicas", self.replicas(), "replicas ready")?;
        self.has_no_surplus()?;
        let strategy = &self.0["spec"]["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Ok(());
        }
        let partition = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
        self.reaches("updatedReplicas", self.replicas().saturating_sub(partition), "replicas updated")
    }

    fn daemon_set(self) -> Assessment {
        let wanted = self.count("desiredNumberScheduled");
        if self.0["spec"]["updateStrategy"]["type"] != "OnDelete" {
            self.reaches("updatedNumberScheduled", wanted, "pods updated")?;
        }
        self.reaches("numberAvailable", wanted, "pods available")
    }

    fn job(self) -> Assessment {
        self.fails_on("Failed", "True")?;
        if self.0["spec"]["suspend"] == true { Ok(()) } else { self.has("Complete") }
    }

    fn claim(self) -> Assessment {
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

    fn pod(self) -> Assessment {
        match self.status("phase").as_str() {
            Some("Succeeded") => Ok(()),
            Some("Failed") => Err(Health::Failed(Detail::new("the pod failed"))),
            _ => {
                containers::check_failures(self.1)?;
                self.has("Ready")
            }
        }
    }

    fn definition(self) -> Assessment {
        self.fails_on("NamesAccepted", "False")?;
        self.has("Established")
    }
}
