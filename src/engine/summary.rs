//! What a user should hear about a [`ChangeSet`].

use std::collections::BTreeMap;

use super::change_set::{Change, ChangeKind, ChangeSet};
use crate::api::{Reason, some_of};

/// A large manifest must not fill the queue of events.
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Summary {
    pub applied: usize,
    pub repaired: usize,
    pub deleted: usize,
    pub kept: usize,
    /// Each repaired object, with what had happened to it.
    pub drifts: Vec<String>,
    pub notices: Vec<(Reason, String)>,
}

impl Summary {
    pub fn of(changes: ChangeSet) -> Self {
        let (mut summary, mut pruned) = (Self::default(), Vec::new());
        let (mut released, mut warned) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for Change { id, kind, .. } in changes {
            match kind {
                ChangeKind::Applied(_) => summary.applied += 1,
                ChangeKind::Repaired(_) => summary.repaired += 1,
                ChangeKind::Drifted(drift) => summary.drifts.push(format!("{id} ({drift})")),
                ChangeKind::Overwrote(fields) => {
                    let message = format!("{id} existed before; overwrote {}", some_of(fields));
                    summary.notices.push((Reason::Overwritten, message));
                }
                ChangeKind::DeletedToRecreate => {
                    summary.deleted += 1;
                    summary.notices.push((Reason::Pruned, format!("deleted {id} to recreate it")));
                }
                ChangeKind::Warned(warning) => warned.entry(warning).or_default().push(id),
                ChangeKind::Pruned => pruned.push(id),
                ChangeKind::Released(reason) => released.entry(reason).or_default().push(id),
                // The status shows these.
                ChangeKind::AwaitsSuccessor(_) | ChangeKind::Blocked(_) => {}
            }
        }
        for (warning, ids) in warned.into_iter().take(MAX_WARNINGS) {
            let message = format!("the API server warns about {}: {warning}", some_of(ids));
            summary.notices.push((Reason::ServerWarning, message));
        }
        if !pruned.is_empty() {
            summary.deleted += pruned.len();
            summary.notices.push((Reason::Pruned, format!("deleted {}", some_of(pruned))));
        }
        for (reason, ids) in released {
            summary.kept += ids.len();
            summary.notices.push((Reason::Kept, format!("kept {}, because {reason}", some_of(ids))));
        }
        summary
    }
}
