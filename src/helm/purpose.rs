//! Why a chart is rendered, which decides whether hooks run and whether generated values are kept.

use super::{record::RenderOrigin, values::ChartInputs};
use crate::{
    api::{Blocker, HookEvent, Reason, ReleaseStatus, ResolvedRange},
    source::version,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Install,
    /// The user has changed the chart or its values, or has asked for a render. This does what `helm upgrade` does.
    Upgrade,
    /// The upgrade hooks run, and generated values are kept. Helm or another manifest has installed the release, or
    /// an edit is taken back before it has reached the objects, or it is not known what an edit has changed.
    TakeOver,
    /// The user has asked for nothing. No hook runs, and generated values are kept.
    Refresh,
}

/// What is known about a release before a render.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    /// From the Delivery, or else from the record on the target.
    pub status: Option<&'a ReleaseStatus>,
    /// From the stored render, or else from that record.
    pub origin: Option<&'a RenderOrigin>,
    /// What the Delivery had asked for, if its status comes from a backup that is older than that record.
    pub restored: Option<&'a RenderOrigin>,
    /// The manifest differs from what was last delivered.
    pub is_edited: bool,
    /// Helm or another manifest has installed a release of this name.
    pub is_foreign: bool,
}

pub fn purpose(evidence: Evidence<'_>, inputs: &ChartInputs, request: Option<&str>) -> Purpose {
    let Evidence { status, origin, restored, is_edited, is_foreign } = evidence;
    let is_new_to = |origin: &RenderOrigin| !origin.has_carried_out(request);
    let differs_from = |origin: &RenderOrigin| is_new_to(origin) || !inputs.are_those_of(origin);
    let is_requested = origin.map_or(request.is_some(), is_new_to);
    let is_asked_for = origin.map_or(is_edited, differs_from) && restored.is_none_or(differs_from);
    let (is_installed, is_ours) = match status {
        Some(_) if !is_asked_for => return Purpose::Refresh,
        Some(status) => {
            let is_taken_back = !is_edited && status.event() == Some(HookEvent::PreUpgrade);
            (status.has_installed(&status.release), status.applied && origin.is_some() && !is_taken_back)
        }
        None => (is_foreign, false),
    };
    match (is_installed, is_ours || is_requested) {
        (false, _) => Purpose::Install,
        (true, true) => Purpose::Upgrade,
        (true, false) => Purpose::TakeOver,
    }
}

/// A download is compared with the last one, but a new manifest has none, and a restore may have lost it.
pub fn require_no_downgrade(installed: &ResolvedRange, offered: &ResolvedRange) -> Result<(), Blocker> {
    let versions = version::parse(&installed.version).zip(version::parse(&offered.version));
    let Some((known, offer)) = versions.filter(|(known, offer)| installed.id == offered.id && offer < known)
    else {
        return Ok(());
    };
    let message = format!(
        "the highest version that matches is now {offer}, and a range never moves down from {known}, which is \
         installed; to go down, edit spec.helm.version"
    );
    Err(Blocker::new(Reason::RenderFailed, message))
}

#[cfg(test)]
mod tests {
    use super::{Purpose::*, *};
    use crate::helm::values::tests::inputs as chart;

    fn status(installed: bool, applied: bool) -> ReleaseStatus {
        ReleaseStatus { installed, applied, ..ReleaseStatus::default() }
    }

    #[test]
    fn only_an_edit_or_a_new_request_is_an_upgrade() {
        let origin = RenderOrigin {
            inputs: "a".to_owned(),
            render_request: Some("1".to_owned()),
            ..RenderOrigin::default()
        };
        for (status, inputs, request, expected) in [
            (status(true, true), "a", Some("1"), Refresh),
            (status(true, true), "a", None, Refresh),
            (status(true, true), "a", Some("2"), Upgrade),
            (status(true, true), "b", None, Upgrade),
            (status(false, false), "a", None, Refresh),
            (status(false, true), "b", None, Install),
            (status(true, false), "b", Some("1"), TakeOver),
            (status(true, false), "a", Some("2"), Upgrade),
        ] {
            let evidence = Evidence {
                status: Some(&status),
                origin: Some(&origin),
                restored: None,
                is_edited: true,
                is_foreign: false,
            };
            assert_eq!(
                purpose(evidence, &chart(inputs), request),
                expected,
                "{status:?} {inputs} {request:?}"
            );
        }
    }

    #[test]
    fn a_restore_is_no_edit() {
        let origin = |inputs: &str| RenderOrigin { inputs: inputs.to_owned(), ..RenderOrigin::default() };
        let (status, recorded, restored) = (status(true, true), origin("recorded"), origin("restored"));
        let evidence = Evidence {
            status: Some(&status),
            origin: Some(&recorded),
            restored: Some(&restored),
            is_edited: true,
            is_foreign: false,
        };
        for (inputs, expected) in [("recorded", Refresh), ("restored", Refresh), ("edited", Upgrade)] {
            assert_eq!(purpose(evidence, &chart(inputs), None), expected, "{inputs}");
        }
    }

    #[test]
    fn without_an_origin_the_other_evidence_decides() {
        let installed = status(true, true);
        for (status, is_edited, is_foreign, request, expected) in [
            (None, true, false, None, Install),
            (None, true, false, Some("1"), Install),
            (None, true, true, None, TakeOver),
            (None, true, true, Some("1"), Upgrade),
            (Some(&installed), false, false, Some("1"), Refresh),
            (Some(&installed), true, false, None, TakeOver),
        ] {
            let evidence = Evidence { status, origin: None, restored: None, is_edited, is_foreign };
            assert_eq!(
                purpose(evidence, &chart("a"), request),
                expected,
                "{status:?} {is_edited} {is_foreign} {request:?}"
            );
        }
    }
}
