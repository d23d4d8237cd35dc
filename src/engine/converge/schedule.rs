//! In which order the objects of one manifest are checked and applied.
//!
//! Work is queued in lanes. A step starts when the lanes of all earlier steps are done, so a Namespace is
//! tried before its objects. A lane whose requests hang is the exception: it holds back no other lane, and
//! what it has in flight does not count against the others' share.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use crate::object::{Digest, Stage};

/// A lane is slow once none of its jobs has finished within this time.
pub const SLOW_AFTER: Duration = Duration::from_secs(1);

/// While jobs are running, how often a Delivery stops to report and to prune. `fleet_size` Deliveries are
/// applying the same revision. The more there are, the longer each takes, so a fixed interval would make the
/// work grow with the square of their number.
pub fn report_interval(fleet_size: usize) -> Duration {
    Duration::from_millis(10 * fleet_size.clamp(200, 2000) as u64)
}

/// How long work goes on although its goal has changed. Normally it stops at once, but a goal that changes faster than
/// it can be reached must not keep all of it from the target.
#[derive(Default)]
pub struct Patience {
    interruptions: u32,
    last_interruption: Option<Instant>,
}

impl Patience {
    const FREE_INTERRUPTIONS: u32 = 3;
    /// Interruptions that are further apart leave time for the work.
    const CALM_AFTER: Duration = Duration::from_secs(5);

    pub fn duration(&self) -> Duration {
        let excess = self.interruptions.checked_sub(Self::FREE_INTERRUPTIONS);
        Duration::from_secs(excess.map_or(0, |excess| 1 << excess.min(6)))
    }

    /// A reconcile has ended.
    pub fn note(&mut self, was_interrupted: bool, now: Instant) {
        let follows_another =
            self.last_interruption.is_some_and(|at| now < at + self.duration() + Self::CALM_AFTER);
        let before = if follows_another { self.interruptions } else { 0 };
        *self = if was_interrupted {
            Self { interruptions: before.saturating_add(1), last_interruption: Some(now) }
        } else {
            Self::default()
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Check,
    Apply(Stage),
}

/// Objects that are likely to hang together, because one webhook or one APIService serves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub step: Step,
    pub round: Round,
    /// A digest of the objects' group and kind.
    pub kind: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    /// Objects that became due together. A later repair does not queue behind them.
    First(u64),
    /// Objects whose last try failed. They hold back nothing.
    Retry,
}

struct Queue<T> {
    waiting: VecDeque<T>,
    running: usize,
    /// When a job last finished quickly, or the first one started.
    progressed_at: Option<Instant>,
}

impl<T> Queue<T> {
    fn slow_at(&self) -> Option<Instant> {
        self.progressed_at.map(|at| at + SLOW_AFTER)
    }

    fn is_slow(&self, now: Instant) -> bool {
        self.slow_at().is_some_and(|at| at <= now)
    }
}

pub struct Schedule<T>(BTreeMap<Lane, Queue<T>>);

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Schedule<T> {
    pub fn push(&mut self, lane: Lane, job: T) {
        let empty = || Queue { waiting: VecDeque::new(), running: 0, progressed_at: None };
        self.0.entry(lane).or_insert_with(empty).waiting.push_back(job);
    }

    /// The lane that may start a job now. First tries and retries each have up to `width` in flight.
    pub fn next_lane(&self, width: usize, now: Instant) -> Option<Lane> {
        let quick = || self.0.iter().filter(|(_, queue)| !queue.is_slow(now));
        let in_flight = |is_retry| -> usize {
            quick()
                .filter(|(lane, _)| (lane.round == Round::Retry) == is_retry)
                .map(|(_, queue)| queue.running)
                .sum()
        };
        let current_step = quick().find(|(lane, _)| lane.round != Round::Retry).map(|(lane, _)| lane.step);
        let may_start = |(lane, queue): &(&Lane, &Queue<T>)| {
            let running =
                if queue.is_slow(now) { queue.running } else { in_flight(lane.round == Round::Retry) };
            !queue.waiting.is_empty() && running < width && current_step.is_none_or(|step| lane.step <= step)
        };
        self.0.iter().find(may_start).map(|(lane, _)| *lane)
    }

    pub fn start(&mut self, lane: Lane, now: Instant) -> Option<T> {
        let queue = self.0.get_mut(&lane)?;
        let job = queue.waiting.pop_front()?;
        queue.running += 1;
        queue.progressed_at.get_or_insert(now);
        Some(job)
    }

    /// A job has finished. `quickly_at` is the time now, unless the job was slow or was cancelled.
    pub fn finish(&mut self, lane: Lane, quickly_at: Option<Instant>) {
        let Some(queue) = self.0.get_mut(&lane) else { return };
        queue.running -= 1;
        queue.progressed_at = quickly_at.or(queue.progressed_at);
        if queue.running == 0 && queue.waiting.is_empty() {
            self.0.remove(&lane);
        }
    }

    /// Drops the waiting jobs for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.0.retain(|_, queue| {
            queue.waiting.retain(&mut keep);
            queue.running > 0 || !queue.waiting.is_empty()
        });
    }

    /// When the next lane turns slow if none of its jobs finishes.
    pub fn next_slow_at(&self, now: Instant) -> Option<Instant> {
        self.0.values().filter_map(Queue::slow_at).filter(|at| *at > now).min()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is work that does not hang.
    pub fn is_moving(&self, now: Instant) -> bool {
        self.0.values().any(|queue| !queue.is_slow(now))
    }

    pub fn has_first_tries(&self) -> bool {
        self.0.keys().any(|lane| lane.round != Round::Retry)
    }

    pub fn waiting_applies(&self) -> usize {
        self.0.iter().filter(|(lane, _)| lane.step != Step::Check).map(|(_, queue)| queue.waiting.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_grows_while_work_is_interrupted_in_quick_succession() {
        let (mut patience, mut now) = (Patience::default(), Instant::now());
        let mut after = |seconds, was_interrupted| {
            now += patience.duration() + Duration::from_secs(seconds);
            patience.note(was_interrupted, now);
            patience.duration().as_secs()
        };
        assert_eq!([(); 10].map(|()| after(1, true)), [0, 0, 1, 2, 4, 8, 16, 32, 64, 64]);
        assert_eq!(after(1, false), 0);
        assert_eq!([1, 1, 1, 6, 1].map(|seconds| after(seconds, true)), [0, 0, 1, 0, 0]);
    }

    fn lane(stage: Stage, round: Round, kind: &str) -> Lane {
        Lane { step: Step::Apply(stage), round, kind: Digest::of([kind]) }
    }

    fn schedule(lanes: &[(Lane, &str)]) -> Schedule<char> {
        let mut schedule = Schedule::default();
        for (lane, jobs) in lanes {
            jobs.chars().for_each(|job| schedule.push(*lane, job));
        }
        schedule
    }

    fn start_all(schedule: &mut Schedule<char>, now: Instant) -> String {
        std::iter::from_fn(|| schedule.start(schedule.next_lane(2, now)?, now)).collect()
    }

    #[test]
    fn a_delivery_reports_every_two_seconds_and_at_least_every_twenty_in_a_large_fleet() {
        assert_eq!([1, 200, 500, 2000, 9000].map(|size| report_interval(size).as_secs()), [2, 2, 5, 20, 20]);
    }

    #[test]
    fn a_stage_starts_when_the_one_before_has_been_tried() {
        let config = lane(Stage::Configuration, Round::First(0), "ConfigMap");
        let mut schedule = schedule(&[(lane(Stage::Rest, Round::First(0), "Service"), "s"), (config, "abc")]);
        let now = Instant::now();
        assert_eq!(start_all(&mut schedule, now), "ab");
        for expected in ["c", "", "s"] {
            schedule.finish(config, Some(now));
            assert_eq!(start_all(&mut schedule, now), expected);
        }
    }

    #[test]
    fn a_lane_that_hangs_holds_back_neither_another_kind_nor_a_later_repair() {
        let hanging = lane(Stage::Configuration, Round::First(0), "ConfigMap");
        let mut schedule =
            schedule(&[(hanging, "abcd"), (lane(Stage::Rest, Round::First(0), "Service"), "s")]);
        let start = Instant::now();
        assert_eq!(start_all(&mut schedule, start), "ab");
        let later = schedule.next_slow_at(start).unwrap();
        assert_eq!(start_all(&mut schedule, later), "s");

        schedule.finish(hanging, None);
        schedule.push(Lane { round: Round::First(1), ..hanging }, 'r');
        assert_eq!(start_all(&mut schedule, later), "cr");
    }

    #[test]
    fn retries_have_their_own_share_and_hold_back_no_stage() {
        let mut schedule = schedule(&[
            (lane(Stage::Configuration, Round::Retry, "ConfigMap"), "abc"),
            (lane(Stage::Rest, Round::First(0), "Service"), "stu"),
        ]);
        assert_eq!(start_all(&mut schedule, Instant::now()), "abst");
    }
}
