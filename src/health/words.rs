//! The words that controllers use for how an object is doing, in the names of fields and conditions and in values.
//!
//! Whole words are compared, so `FailoverReady` has nothing to do with `Failed`.

use heck::ToSnakeCase;

/// The rest of a longer text is an explanation.
const MAX_CHARS: usize = 120;

const BAD: &str = "abnormal aborted backoff broken canceled cancelled corrupt corrupted crash crashed \
    crashing critical degraded denied err error errored errors evicted exceeded exception expired fail \
    failed failing failure failures fatal faulted faulty forbidden incompatible invalid irreconcilable \
    misconfigured noncompliant oomkilled red rejected stalled stuck terminal timedout timeout unauthorized \
    unhealthy unrecoverable unschedulable unsuccessful unsupported";

const BUSY: &str = "allocating applying attaching awaiting binding blocked bootstrapping building cloning \
    configuring connecting creating deleting deploying destroying downloading draining expanding finalizing \
    importing init initialising initializing inprogress installing issuing joining launching loading \
    migrating modifying pending preparing processing progressing promoting provisioning pulling queued \
    rebalancing rebooting reconciling reconfiguring recovering removing replacing resizing restarting \
    restoring resuming retrying rolling scaling settingup starting stopping submitted syncing terminating \
    updating upgrading validating verifying waiting";

/// Not as it should be, though it may never be otherwise for a part that is not in use.
const DOUBTFUL: &str = "disconnected down drifted incomplete lost missing offline outdated outofsync \
    partial partially unavailable unbound unknown unreachable unready unsynced";

const GOOD: &str = "accepted admitted applied available complete completed compliant deployed established \
    healthy installed insync programmed provisioned reachable ready reconciled resolved succeeded success \
    successful successfully synced synchronized uptodate valid";

/// Good too, but an object can do well without being so.
const OPTIONAL: &str = "active approved bound configured connected done enabled finished green issued \
    normal ok online operational passed running scheduled serving stable up";

const NEGATIONS: &str = "cannot no non not without";

/// These count as one word.
const PHRASES: [&str; 8] = [
    "back_off",
    "in_progress",
    "in_sync",
    "oom_killed",
    "out_of_sync",
    "setting_up",
    "timed_out",
    "up_to_date",
];

/// From the least to the most important.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Neutral,
    Optional,
    Good,
    Doubtful,
    Busy,
    Bad,
}

impl Tone {
    pub fn of_word(word: &str) -> Self {
        let lists = [
            (BAD, Self::Bad),
            (BUSY, Self::Busy),
            (DOUBTFUL, Self::Doubtful),
            (GOOD, Self::Good),
            (OPTIONAL, Self::Optional),
        ];
        lists.into_iter().find(|(list, _)| is_among(word, list)).map_or(Self::Neutral, |(_, tone)| tone)
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Optional | Self::Good)
    }

    fn negated(self) -> Self {
        match self {
            Self::Neutral | Self::Optional | Self::Good => Self::Doubtful,
            Self::Doubtful | Self::Busy => Self::Neutral,
            Self::Bad => Self::Good,
        }
    }
}

pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// The words of a name or of a short text, in lower case.
pub(super) struct Words(String);

impl Words {
    pub fn of(text: &str) -> Self {
        let start = text.char_indices().nth(MAX_CHARS).map_or(text, |(end, _)| &text[..end]);
        let mut words = format!("_{}_", start.to_snake_case());
        for phrase in PHRASES {
            if words.contains(phrase) {
                words = words.replace(&format!("_{phrase}_"), &format!("_{}_", phrase.replace('_', "")));
            }
        }
        Self(words)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.0.split('_').filter(|word| !word.is_empty())
    }

    pub fn has_any(&self, list: &str) -> bool {
        self.iter().any(|word| is_among(word, list))
    }

    pub fn starts_with(&self, list: &str) -> bool {
        self.iter().next().is_some_and(|word| is_among(word, list))
    }

    pub fn ends_with(&self, list: &str) -> bool {
        self.iter().next_back().is_some_and(|word| is_among(word, list))
    }

    pub fn is_negated(&self) -> bool {
        self.has_any(NEGATIONS)
    }

    /// Whether this is the name of something other than the present state.
    pub fn is_about_another_time(&self) -> bool {
        self.starts_with("desired expected initial last next old previous requested target")
            || self.has_any("history")
    }

    /// A negation turns the next word that has a tone. One that finds none, as in `NotFound`, is doubtful.
    pub fn tone(&self) -> Tone {
        let (mut tone, mut is_negated) = (Tone::Neutral, false);
        for word in self.iter() {
            match Tone::of_word(word) {
                Tone::Neutral => is_negated |= is_among(word, NEGATIONS),
                next if std::mem::take(&mut is_negated) => tone = tone.max(next.negated()),
                next => tone = tone.max(next),
            }
        }
        if is_negated { tone.max(Tone::Doubtful) } else { tone }
    }
}
