//! How an entry is stored: one line of `GROUP/KIND/NAMESPACE/NAME VERSION`, then flags and `key=value` pairs.
//!
//! Users' clusters hold these lines, so the format only ever gains words.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{Counted, Edit, Entry};
use crate::{
    object::{Mode, ObjectId, Origin},
    target::JobOutcome,
};

/// What a line takes beside its identity and its version.
pub const MAX_WORDS_BYTES: usize = 145;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The first word of a line.
pub fn identity(id: &ObjectId) -> String {
    format!("{}/{}/{}/{}", id.group, id.kind, id.namespace, utf8_percent_encode(&id.name, ESCAPED))
}

pub fn format(id: &ObjectId, entry: &Entry) -> String {
    let words = [
        Some(identity(id)),
        Some(entry.version.clone()),
        match entry.mode {
            Mode::Apply => None,
            Mode::Patch => Some("patch".to_owned()),
            Mode::CreateOnly => Some("create-only".to_owned()),
            Mode::Absent => Some("absent".to_owned()),
        },
        entry.sent.then(|| "sent".to_owned()),
        entry.origin.map(|origin| origin.as_str().to_owned()),
        entry.uid.as_ref().map(|uid| format!("uid={}", utf8_percent_encode(uid, ESCAPED))),
        entry.digest.map(|digest| format!("digest={digest}")),
        entry.fingerprint.map(|digest| format!("fields={digest}")),
        // It takes the room that the words about an edit need.
        entry.values.filter(|_| entry.edit.is_none()).map(|digest| format!("values={digest}")),
        entry.edit.map(|edit| match edit {
            Edit::Changed(number) => format!("changed={number}"),
            Edit::Removed(number) => format!("removed={number}"),
        }),
        entry.counted.map(|counted| match counted {
            Counted::Among(count) => format!("of={count}"),
            Counted::Approved => "approved".to_owned(),
        }),
        entry.held.then(|| "held".to_owned()),
        entry.orphan.then(|| "orphan".to_owned()),
        entry.sensitive.then(|| "sensitive".to_owned()),
        entry
            .outcome
            .map(|outcome| if outcome == JobOutcome::Complete { "complete" } else { "failed" }.to_owned()),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// `None` if this version cannot read it.
pub fn parse(line: &str) -> Option<(ObjectId, Entry)> {
    let unescape = |text| percent_decode_str(text).decode_utf8().ok();
    let mut words = line.split(' ');
    let [group, kind, namespace, name] = words.next()?.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    let api_version = format!("{group}/{}", words.next()?);
    let any_namespace = if namespace.is_empty() { "default" } else { namespace };
    let (id, version) = ObjectId::parse(&api_version, kind, any_namespace, &unescape(name)?).ok()?;

    let mut entry = Entry { version, ..Entry::default() };
    for word in words {
        match word.split_once('=').unwrap_or((word, "")) {
            ("patch", _) => entry.mode = Mode::Patch,
            ("create-only", _) => entry.mode = Mode::CreateOnly,
            ("absent", _) => entry.mode = Mode::Absent,
            ("sent", _) => entry.sent = true,
            ("created" | "adopted", _) => entry.origin = Origin::parse(word),
            ("uid", uid) => entry.uid = Some(unescape(uid)?.into_owned()),
            ("digest", digest) => entry.digest = Some(digest.parse().ok()?),
            ("fields", digest) => entry.fingerprint = Some(digest.parse().ok()?),
            ("values", digest) => entry.values = Some(digest.parse().ok()?),
            ("changed", number) => entry.edit = Some(Edit::Changed(number.parse().ok()?)),
            ("removed", number) => entry.edit = Some(Edit::Removed(number.parse().ok()?)),
            ("of", count) => entry.counted = Some(Counted::Among(count.parse().ok()?)),
            ("approved", _) => entry.counted = Some(Counted::Approved),
            ("held", _) => entry.held = true,
            ("orphan", _) => entry.orphan = true,
            ("sensitive", _) => entry.sensitive = true,
            ("complete", _) => entry.outcome = Some(JobOutcome::Complete),
            ("failed", _) => entry.outcome = Some(JobOutcome::Failed),
            _ => {}
        }
    }
    Some((id.scoped(!namespace.is_empty()), entry))
}
