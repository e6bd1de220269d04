//! How large one broker's responses are.
//!
//! A small response is still in cache when it is decoded, which saves about a tenth of the CPU. But a
//! connection moves one response in each round trip, so a distant broker needs large ones.

use std::time::Duration;

use tokio::time::Instant;

const SMALL: usize = 2 << 20;
/// Timeouts halve the window down to this.
const SMALLEST: usize = 128 << 10;
/// A response is late if the application has waited this long for it.
const LATE: Duration = Duration::from_millis(2);
/// A window is halved after so many responses in a row that nobody waited for.
const TIMELY_TO_SHRINK: i32 = 8;
/// A broker whose responses begin within this time is nearby. If the application waits for it, the
/// broker is the slower of the two, and larger responses would only take more memory.
const NEARBY: Duration = Duration::from_millis(1);
/// A window grows only while a response takes less than this many times the latency. Beyond that
/// the time goes into moving bytes, and larger responses would move no more.
const LATENCY_FACTOR: u32 = 6;
/// On a narrow link, responses are kept to about this long, so that records come steadily.
const LONGEST: Duration = Duration::from_secs(1);

/// What is known of a response when it has arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) sent_at: Instant,
    pub(crate) time_to_first_byte: Duration,
    pub(crate) at: Instant,
    pub(crate) bytes: usize,
    /// The size of one of its batches, or zero.
    pub(crate) batch_bytes: usize,
    /// Some partition in it has more to fetch.
    pub(crate) has_backlog: bool,
    /// How long the application had been waiting for records.
    pub(crate) waited: Duration,
    /// All fetched bytes that the application had read by then.
    pub(crate) consumed: u64,
}

#[derive(Debug)]
pub(crate) struct Window {
    size: usize,
    /// About the least time that a response has lately taken to begin.
    latency: Duration,
    last: Option<Arrival>,
    /// Late responses in a row if above zero, and timely ones if below.
    streak: i32,
    charges_in_advance: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: SMALL, latency: LONGEST, last: None, streak: 0, charges_in_advance: false }
    }
}

impl Window {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// The size, if it is above the one that suits a broker nearby.
    pub(super) fn grown(&self) -> Option<usize> {
        (self.size > SMALL).then_some(self.size)
    }

    /// The size of a batch in the last response, or zero.
    pub(super) fn batch_bytes(&self) -> usize {
        self.last.map_or(0, |last| last.batch_bytes)
    }

    pub(super) fn charges_in_advance(&self) -> bool {
        self.charges_in_advance
    }

    /// The broker had records for a partition, and sent none to any. Some brokers take a partition's
    /// whole limit out of a response whenever its log goes on, even if an open transaction hides all
    /// of that. From here on, such partitions ask for next to nothing.
    pub(crate) fn withheld_records(&mut self) {
        self.charges_in_advance = true;
    }

    pub(crate) fn timed_out(&mut self) {
        (self.size, self.last) = ((self.size.min(SMALL) / 2).max(SMALLEST), None);
    }

    /// `largest` is the most that memory allows.
    pub(crate) fn arrived(&mut self, arrival: Arrival, largest: usize) {
        let took = arrival.at - arrival.sent_at;
        if arrival.has_backlog {
            // It rises slowly, since a busy reader or broker makes single responses begin late.
            self.latency = arrival.time_to_first_byte.min(self.latency * 5 / 4 + NEARBY / 16);
        }
        // The link is the limit only if this fetch followed the last without a pause, and the
        // application had got through that one. Waiting for a producer or for acks does not count.
        let is_late = self.last.replace(arrival).is_some_and(|last| {
            last.has_backlog
                && arrival.has_backlog
                && self.latency >= NEARBY
                && arrival.waited >= LATE
                && arrival.sent_at - last.at <= took
                && arrival.consumed - last.consumed >= last.bytes as u64 / 2
        });
        self.streak = if is_late { self.streak.max(0) + 1 } else { self.streak.min(0) - 1 };

        if self.size < SMALL {
            self.size *= if took < LONGEST { 2 } else { 1 };
        } else if took > 2 * LONGEST && arrival.has_backlog {
            self.size = SMALL.max((arrival.bytes as f64 / took.div_duration_f64(LONGEST)) as usize);
        } else if self.streak <= -TIMELY_TO_SHRINK {
            (self.size, self.streak) = (SMALL.max(self.size / 2), 0);
        } else if self.streak >= 2 && took < LONGEST.min(LATENCY_FACTOR * self.latency) {
            self.size = (2 * self.size).min(largest).max(SMALL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const LARGEST: usize = 20 * MIB;

    /// Plays 20 responses of a backlog, and gives the window's size in MiB after them.
    fn settle(
        window: &mut Window,
        round_trip_ms: f64,
        mib_per_ms: f64,
        app_keeps_up: bool,
    ) -> usize {
        let (mut now, mut consumed) =
            window.last.map_or((Instant::now(), 0), |it| (it.at, it.consumed));
        for _ in 0..20 {
            let bytes = window.size();
            let took =
                Duration::from_secs_f64((round_trip_ms + (bytes / MIB) as f64 / mib_per_ms) / 1e3);
            consumed += window.last.map_or(0, |last| last.bytes as u64);
            let waited = if app_keeps_up { took } else { Duration::ZERO };
            let (sent_at, at) = (now, now + took);
            let time_to_first_byte = Duration::from_secs_f64(round_trip_ms / 1e3);
            window.arrived(
                Arrival {
                    sent_at,
                    time_to_first_byte,
                    at,
                    bytes,
                    batch_bytes: 0,
                    has_backlog: true,
                    waited,
                    consumed,
                },
                LARGEST,
            );
            now = at;
        }
        window.size() / MIB
    }

    #[test]
    fn it_grows_as_far_as_the_round_trip_matters() {
        let sizes = [0.1, 2.0, 50.0].map(|ms| settle(&mut Window::default(), ms, 1.5, true));
        assert_eq!(sizes, [2, 16, 20]);
    }

    #[test]
    fn a_slow_broker_nearby_is_not_taken_for_a_distant_one() {
        assert_eq!(settle(&mut Window::default(), 0.5, 0.8, true), 2);
    }

    #[test]
    fn it_grows_once_a_broker_that_was_nearby_is_distant() {
        let mut window = Window::default();
        settle(&mut window, 0.1, 1.5, true);
        settle(&mut window, 50.0, 1.5, true);
        assert_eq!(settle(&mut window, 50.0, 1.5, true), 20);
    }

    #[test]
    fn it_stays_small_on_a_narrow_link_and_behind_a_slow_reader() {
        assert_eq!(settle(&mut Window::default(), 20.0, 0.00045, true), 2);
        assert_eq!(settle(&mut Window::default(), 50.0, 1.5, false), 2);
    }

    #[test]
    fn it_shrinks_when_the_link_narrows_or_the_reader_slows() {
        for (mib_per_ms, app_keeps_up, size) in [(0.00045, true, 2), (1.5, false, 5)] {
            let mut window = Window::default();
            settle(&mut window, 50.0, 1.5, true);
            assert_eq!(settle(&mut window, 50.0, mib_per_ms, app_keeps_up), size);
        }
    }

    #[test]
    fn a_timeout_makes_it_smaller_than_ever_until_responses_come_again() {
        let mut window = Window::default();
        settle(&mut window, 50.0, 1.5, true);
        window.timed_out();
        assert_eq!(window.size(), MIB);
        assert_eq!(settle(&mut window, 0.1, 1.5, true), 2);
    }
}
