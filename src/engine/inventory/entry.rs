//! One entry of the inventory. It is stored as a line of `GROUP/KIND/NAMESPACE/NAME VERSION`, flags and `key=value` pairs.
//!
//! Users' clusters hold these lines, so the format only ever gains words.

use compact_str::CompactString;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::{
    object::{Digest, Mode, ObjectId, Origin},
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
        Some(entry.version.to_string()),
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

    let mut entry = Entry { version: version.into(), ..Entry::default() };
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Entry {
    pub version: CompactString,
    pub mode: Mode,
    /// An apply may have reached the target. Otherwise the entry can be dropped unseen.
    pub sent: bool,
    /// The object that our last apply went to.
    pub uid: Option<String>,
    pub origin: Option<Origin>,
    /// The content of our last apply, unless a later one may have gone out.
    pub digest: Option<Digest>,
    /// Our managed fields right after that apply.
    pub fingerprint: Option<Digest>,
    /// A keyed digest of the values that they had.
    pub values: Option<Digest>,
    pub edit: Option<Edit>,
    /// How its removal counts against `removalLimit`.
    pub counted: Option<Counted>,
    /// That limit holds its removal, so it is repaired meanwhile.
    pub held: bool,
    /// The manifest last asked for this object to be kept, whether or not that reached the target.
    pub orphan: bool,
    /// Its content is a Secret's or came from one, so no refusal to remove it may be quoted.
    pub sensitive: bool,
    /// How a Job that its TTL removes was last seen.
    pub outcome: Option<JobOutcome>,
}

/// An edit of the manifest that the target does not reflect yet. Later edits have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Changed(u32),
    Removed(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// So many objects had been sent before the edit that removed it.
    Among(usize),
    /// Its removal was held, and has been approved.
    Approved,
}

impl Entry {
    /// The object that we applied is gone. Whatever has its name now is not known to be ours.
    pub fn forget_object(&mut self) {
        (self.uid, self.origin, self.digest, self.fingerprint, self.values, self.outcome) =
            Default::default();
    }

    /// It should be absent, and is.
    pub fn note_absent(&mut self, digest: Digest) {
        self.forget_object();
        (self.sent, self.digest, self.edit) = (false, Some(digest), None);
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.edit, Some(Edit::Removed(_)))
    }
}

impl Edit {
    pub fn number(self) -> u32 {
        let (Self::Changed(number) | Self::Removed(number)) = self;
        number
    }
}
