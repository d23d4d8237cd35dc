//! From the states of a manifest's targets to its status.

use crate::{
    api::{Blocker, Readiness, Reason, TargetCounts, TargetState, UnknownHealth, counted, printable},
    engine::and_more,
};

const LISTED_TARGETS: usize = 10;
/// What a ManagedManifest's status says.
pub struct Summary {
    pub readiness: Readiness,
    pub counts: TargetCounts,
    pub not_ready: Vec<TargetState>,
}

/// Each target comes with its Delivery's readiness, if that refers to the current revision.
pub fn summarise<'a>(
    targets: impl IntoIterator<Item = (&'a str, Option<Readiness>)>,
    unknown_health: Option<&UnknownHealth>,
) -> Summary {
    let mut counts = TargetCounts::default();
    let mut blocked = Vec::new();
    let mut healthy = String::new();
    for (name, readiness) in targets {
        let readiness = readiness.unwrap_or_else(|| Blocker::new(Reason::Progressing, "applying").into());
        counts.total += 1;
        counts.applied += u32::from(readiness.applied);
        counts.ready += u32::from(readiness.ready.is_ok());
        match readiness.ready {
            Ok(message) => healthy = format!("target {name}: {message}"),
            Err(blocker) => blocked.push((name, blocker)),
        }
    }
    blocked.sort_by_key(|(name, blocker)| (blocker.rank(), *name));
    let ready = match blocked.split_first() {
        None if counts.total == 0 => Err(no_targets()),
        None if counts.total == 1 => Ok(healthy),
        None => {
            let unknown = unknown_health.map(|unknown| format!("; {unknown}")).unwrap_or_default();
            Ok(format!("{} ready{unknown}", counted(counts.total as usize, "target")))
        }
        Some(((name, first), rest)) => Err(and_more(on_target(first.clone(), name), rest.len(), "target")),
    };
    let listed = blocked.into_iter().take(LISTED_TARGETS).map(|(name, blocker)| TargetState {
        name: name.to_owned(),
        reason: blocker.reason.to_string(),
        message: printable(&blocker.message),
    });
    Summary {
        readiness: Readiness { applied: counts.applied == counts.total.max(1), ready },
        counts,
        not_ready: listed.collect(),
    }
}

pub fn no_targets() -> Blocker {
    Blocker::new(Reason::NoTargets, "no ClusterTarget matches spec.targetSelector")
}

/// Names the target, unless the message already starts with it.
pub fn on_target(blocker: Blocker, name: &str) -> Blocker {
    let subject = format!("target {name}");
    if blocker.message.starts_with(&format!("{subject}:")) { blocker } else { blocker.within(subject) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_has_not_reported_on_this_revision_is_not_ready() {
        let summary = summarise(
            [("a", Some(Readiness { applied: true, ready: Ok(String::new()) })), ("b", None)],
            None,
        );
        assert_eq!(summary.counts, TargetCounts { total: 2, applied: 1, ready: 1 });
        assert_eq!(summary.readiness, Blocker::new(Reason::Progressing, "target b: applying").into());
    }
}
