//! Booleans such as `status.ready`, and messages such as `status.failureMessage`.

use serde_json::Value;

use crate::health::{
    status::{Detail, Health},
    subject::{Assessment, Evidence, Object, entries, fields, is_filled, require, shown_name, truth},
    words::{Words, is_among},
};

/// These are about the whole object.
pub(in crate::health) const READY_FLAGS: &str = "ready isReady readyToUse healthy isHealthy";
const GOOD_FLAGS: &str = "available deployed installed provisioned reconciled succeeded success synced valid";
const BAD_FLAGS: &str = "degraded error failed hasError hasErrors invalid";

const FAILURE_MESSAGES: &str = "failureMessage failureReason";
/// Some controllers never clear these, so they count only if nothing says that all is well.
const ERROR_MESSAGES: &str = "errMsg error errorMessage errorMsg errorReason errors validationErrors";

/// `seems_well` says that a state or the counts speak for the object.
pub(super) fn assess(object: Object<'_>, is_ready: bool, seems_well: bool) -> Result<Evidence, Health> {
    check_messages(object, FAILURE_MESSAGES)?;
    let mut evidence = Evidence::None;
    for (name, holds) in fields(object.1).filter_map(|(name, value)| Some((name, truth(value)?))) {
        let describe = || format!("status.{} is {holds}", shown_name(name, "*"));
        if is_among(name, READY_FLAGS) {
            require(holds, describe)?;
            evidence = Evidence::Ready;
        } else if holds && is_among(name, BAD_FLAGS) {
            return Err(Health::Failed(Detail::new(describe())));
        } else if !is_ready && is_among(name, GOOD_FLAGS) {
            require(holds, describe)?;
            evidence = evidence.max(Evidence::Good);
        }
    }
    if !is_ready && evidence != Evidence::Ready && !seems_well {
        check_messages(object, ERROR_MESSAGES)?;
        check_parts(object)?;
    }
    Ok(evidence)
}

/// Flags such as `infrastructureReady`.
fn check_parts(object: Object<'_>) -> Assessment {
    let is_for_part = |name| {
        let words = Words::of(name);
        words.ends_with("healthy ready") && !words.is_negated() && !words.is_about_another_time()
    };
    let unready = fields(object.1).find(|(name, value)| truth(value) == Some(false) && is_for_part(name));
    unready
        .map_or(Ok(()), |(name, _)| require(false, || format!("status.{} is false", shown_name(name, "*"))))
}

fn check_messages(object: Object<'_>, names: &str) -> Assessment {
    let message = names.split(' ').find_map(|name| text_of(object.status(name)));
    message
        .map_or(Ok(()), |text| Err(Health::Failed(Detail::new("its status reports a failure").quoting(text))))
}

/// An error is a text, an object with a message, or a list of those.
fn text_of(error: &Value) -> Option<&str> {
    match error {
        Value::String(text) if is_filled(error) && truth(error).is_none() => Some(text),
        Value::Object(_) => text_of(&error["message"]),
        _ => entries(error).find_map(text_of),
    }
}
