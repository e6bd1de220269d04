//! Decides which faults the application hears of, and when.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::Failure;

/// Reports beyond this many are only traced, so an application that never reads them costs no memory.
const MAX_UNREAD: usize = 256;

/// The application logs the errors that it reads. A report that waits this long is traced instead.
const UNREAD_WARNING: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Fault<E> {
    since: Instant,
    reported: Option<Instant>,
    latest: Failure<E>,
}

/// An error that waits for the application.
#[derive(Debug)]
pub struct Report<S, E> {
    /// `None` for something that happened once.
    pub source: Option<S>,
    pub failure: Failure<E>,
    attention: Attention,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Attention {
    New,
    UnreadSince(Instant),
    Traced,
}

/// What has become of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Raised {
    /// The application need not hear of it yet, or has just heard.
    Quietly,
    Reported,
    /// It is due, but too many reports are unread. The caller should trace it.
    Overflowed,
}

/// The faults that stand, by their source `S`, and the reports that the application has not read.
///
/// A fault belongs to its source. The source raises it at every failed attempt, and clears or
/// withdraws it when it succeeds or stops trying. A fault never expires by itself, so no pause
/// between attempts can hide it. A persistent failure is reported at once and a retriable one after
/// an interval, and both again each interval that they last.
#[derive(Debug)]
pub struct Faults<S, E> {
    interval: Duration,
    standing: BTreeMap<S, Fault<E>>,
    unread: VecDeque<Report<S, E>>,
    raised: u64,
    reported: u64,
}

impl<S: Ord + Clone, E: Clone> Faults<S, E> {
    pub fn new(interval: Duration) -> Self {
        let (standing, unread) = Default::default();
        Self { interval, standing, unread, raised: 0, reported: 0 }
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// Notes a failed attempt that began at `began`. A new fault counts from then, since an attempt
    /// that times out was failing all along.
    pub fn raise(
        &mut self,
        source: S,
        failure: Failure<E>,
        began: Instant,
        now: Instant,
    ) -> Raised {
        self.raised += 1;
        let known = self.standing.get(&source);
        let (since, mut reported) = known.map_or((began, None), |it| (it.since, it.reported));
        let is_ripe = matches!(failure, Failure::Persistent(_)) || now >= since + self.interval;
        let mut raised = Raised::Quietly;
        if is_ripe && reported.is_none_or(|at| now >= at + self.interval) {
            self.withdraw_report(&source);
            (raised, reported) = (self.push(Some(source.clone()), failure.clone()), Some(now));
        }
        self.standing.insert(source, Fault { since, reported, latest: failure });
        raised
    }

    /// Reports something that happened once.
    pub fn report(&mut self, failure: Failure<E>) -> Raised {
        self.raised += 1;
        self.push(None, failure)
    }

    fn push(&mut self, source: Option<S>, failure: Failure<E>) -> Raised {
        self.reported += 1;
        if self.unread.len() == MAX_UNREAD {
            return Raised::Overflowed;
        }
        self.unread.push_back(Report { source, failure, attention: Attention::New });
        Raised::Reported
    }

    /// The source works again. An unread report of a retriable failure is no longer news.
    pub fn clear(&mut self, source: &S) {
        if let Some(Fault { latest: Failure::Retriable(_), .. }) = self.standing.remove(source) {
            self.withdraw_report(source);
        }
    }

    /// The source no longer matters, so nothing more is said of it.
    pub fn withdraw(&mut self, source: &S) {
        self.standing.remove(source);
        self.withdraw_report(source);
    }

    /// Withdraws every source that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&S) -> bool) {
        self.standing.retain(|source, _| keep(source));
        self.unread.retain(|report| report.source.as_ref().is_none_or(&keep));
    }

    fn withdraw_report(&mut self, source: &S) {
        self.unread.retain(|report| report.source.as_ref() != Some(source));
    }

    #[inline]
    pub fn has_report(&self) -> bool {
        !self.unread.is_empty()
    }

    #[inline]
    pub fn next_report(&mut self) -> Option<Report<S, E>> {
        self.unread.pop_front()
    }

    /// The oldest unread report that passes `test`.
    pub fn take_report(&mut self, test: impl Fn(&Report<S, E>) -> bool) -> Option<Report<S, E>> {
        self.unread.remove(self.unread.iter().position(test)?)
    }

    /// Gives `trace` each report that nobody has come for, once. Returns when the next will be due.
    pub fn trace_unread(&mut self, now: Instant, mut trace: impl FnMut(&E)) -> Option<Instant> {
        // A standing fault's report is replaced each interval, so it must be traced before that.
        let patience = UNREAD_WARNING.min(self.interval / 2);
        let mut next = None;
        for report in &mut self.unread {
            let since = match report.attention {
                Attention::New => now,
                Attention::UnreadSince(since) => since,
                Attention::Traced => continue,
            };
            if now >= since + patience {
                report.attention = Attention::Traced;
                trace(report.failure.error());
            } else {
                report.attention = Attention::UnreadSince(since);
                next = next.or(Some(since + patience));
            }
        }
        next
    }

    /// Nobody will read reports any more. Gives those that were never traced.
    pub fn drain_untraced(&mut self) -> impl Iterator<Item = E> {
        let untraced = self.unread.drain(..).filter(|it| it.attention != Attention::Traced);
        untraced.map(|report| report.failure.into_error())
    }

    /// Whether any fault stands.
    #[inline]
    pub fn any(&self) -> bool {
        !self.standing.is_empty()
    }

    /// Each fault that stands, in the order of its source: its last failure, and when it began.
    pub fn standing(&self) -> impl Iterator<Item = (&S, &Failure<E>, Instant)> {
        self.standing.iter().map(|(source, fault)| (source, &fault.latest, fault.since))
    }

    pub fn latest(&self, source: &S) -> Option<&Failure<E>> {
        self.standing.get(source).map(|fault| &fault.latest)
    }

    pub fn since(&self, source: &S) -> Option<Instant> {
        self.standing.get(source).map(|fault| fault.since)
    }

    /// Whether the application is being told of the source each interval.
    pub fn is_reported(&self, source: &S, now: Instant) -> bool {
        let reported = self.standing.get(source).and_then(|fault| fault.reported);
        reported.is_some_and(|at| now < at + 2 * self.interval)
    }

    /// When raising the source again would report it.
    pub fn report_due(&self, source: &S) -> Option<Instant> {
        self.standing.get(source).map(|it| it.reported.unwrap_or(it.since) + self.interval)
    }

    /// Every failed attempt so far.
    pub fn raised(&self) -> u64 {
        self.raised
    }

    /// The failed attempts that were reported.
    pub fn reported(&self) -> u64 {
        self.reported
    }
}

#[cfg(test)]
mod tests {
    use super::{Failure::*, Raised::*, *};

    const MINUTE: Duration = Duration::from_secs(60);

    fn faults() -> (Faults<&'static str, u8>, Instant) {
        (Faults::new(MINUTE), Instant::now())
    }

    #[test]
    fn a_retriable_failure_is_reported_once_it_has_lasted_and_then_each_interval() {
        let (mut faults, start) = faults();
        let raised = [0, 59, 60, 119, 120].map(|seconds| {
            let now = start + Duration::from_secs(seconds);
            faults.raise("broker", Retriable(1), now, now)
        });
        assert_eq!(raised, [Quietly, Quietly, Reported, Quietly, Reported]);
        assert!(faults.next_report().is_some() && !faults.has_report(), "one replaces the other");
    }

    #[test]
    fn a_fault_counts_from_the_start_of_the_attempt_and_never_expires() {
        let (mut faults, start) = faults();
        assert_eq!(faults.raise("slow", Retriable(1), start, start + MINUTE), Reported);
        assert_eq!(faults.raise("rare", Retriable(1), start, start), Quietly);
        let next_day = start + 24 * 60 * MINUTE;
        assert_eq!(faults.raise("rare", Retriable(1), next_day, next_day), Reported);
    }

    #[test]
    fn success_takes_back_only_the_report_of_a_retriable_failure() {
        let (mut faults, start) = faults();
        faults.raise("outage", Retriable(1), start, start + MINUTE);
        faults.raise("denial", Persistent(2), start, start);
        ["outage", "denial"].iter().for_each(|source| faults.clear(source));
        assert_eq!(Vec::from_iter(faults.drain_untraced()), [2]);
        assert!(!faults.any());
    }

    #[test]
    fn unread_reports_are_bounded_and_each_is_traced_once() {
        let (mut faults, start) = faults();
        (0..MAX_UNREAD).for_each(|_| assert_eq!(faults.report(Persistent(1)), Reported));
        assert_eq!(faults.report(Persistent(1)), Overflowed);
        let mut traced = 0;
        for now in [start, start + MINUTE, start + 2 * MINUTE] {
            faults.trace_unread(now, |_| traced += 1);
        }
        assert_eq!(traced, MAX_UNREAD);
    }
}
