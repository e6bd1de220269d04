//! Read coalescing: decides when to read a socket on a timer instead of waking for each packet.
//!
//! A broker writes each partition of a response by itself, and a network delivers a few packets at
//! a time. Waking for each piece can cost more than decoding it. A socket is either
//! *watched* by the reactor, or *rests* for a millisecond while pieces gather in its buffer.

use std::time::Duration;

use tokio::time::Instant;

/// The shortest sleep that tokio has. It lasts up to twice as long.
pub(super) const REST: Duration = Duration::from_millis(1);

/// A response is watched for this long first, so one that comes quickly is never delayed.
const WATCH: Duration = Duration::from_millis(2);
/// Below this many pieces in that time, resting saves too little.
const PIECES: u32 = 16;
/// Above this size, a piece is worth waking for.
const SMALL_PIECE: usize = 32 << 10;

/// What has come since some moment.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: Instant,
    bytes: usize,
    pieces: u32,
}

impl Span {
    fn starting(start: Instant) -> Self {
        Self { start, bytes: 0, pieces: 0 }
    }

    fn rate(&self, now: Instant) -> f64 {
        self.bytes as f64 / (now - self.start).as_secs_f64()
    }
}

/// The arrival of one response.
#[derive(Debug, Default)]
pub(super) struct Coalescing {
    /// Bytes read since the socket was last found empty.
    piece: usize,
    /// From the first piece, or from the start of the last rest.
    span: Option<Span>,
    /// While resting: the bytes a second that came when the socket was watched.
    watched_rate: Option<f64>,
    /// How often a rest has slowed this response. Each time, it is watched for twice as long.
    failures: u32,
}

impl Coalescing {
    pub(super) fn received(&mut self, bytes: usize) {
        self.piece += bytes;
    }

    /// The socket is empty. Returns whether to leave it alone for a [`REST`].
    pub(super) fn ran_dry(&mut self, now: Instant) -> bool {
        let piece = std::mem::take(&mut self.piece);
        if piece == 0 {
            return false;
        }
        let Some(span) = &mut self.span else {
            self.span = Some(Span::starting(now));
            return false;
        };
        span.bytes += piece;
        span.pieces += 1;
        match self.watched_rate {
            None => {
                let watch = WATCH.saturating_mul(2_u32.saturating_pow(self.failures));
                if now - span.start < watch || span.pieces < PIECES {
                    return false;
                }
                let is_small = span.bytes / (span.pieces as usize) < SMALL_PIECE;
                self.watched_rate = is_small.then(|| span.rate(now));
            }
            // The receive buffer may be too small to take all that comes in a rest.
            Some(rate) if span.rate(now) < rate / 2.0 => {
                self.watched_rate = None;
                self.failures += 1;
            }
            Some(_) => {}
        }
        *span = Span::starting(now);
        self.watched_rate.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1 << 10;

    /// Receives 8 MiB that are sent in a `piece` each `gap`. No more than `window` gathers in a rest.
    /// Returns the wake-ups, and the time taken as a multiple of what it takes without resting.
    fn receive(piece: usize, gap: Duration, window: usize) -> (usize, f64) {
        const TOTAL: usize = 8 << 20;
        let (mut coalescing, start) = (Coalescing::default(), Instant::now());
        let (mut now, mut received, mut wakes, mut rests) = (start, 0, 0, false);
        while received < TOTAL {
            let time = if rests { REST } else { gap };
            let bytes = (piece * time.div_duration_f64(gap).round() as usize).min(window);
            (now, received, wakes) = (now + time, received + bytes, wakes + 1);
            coalescing.received(bytes);
            rests = coalescing.ran_dry(now);
        }
        (wakes, (now - start).div_duration_f64(gap * (TOTAL / piece) as u32))
    }

    #[test]
    fn small_pieces_are_gathered_at_no_cost_in_time() {
        let (wakes, delay) = receive(2 * KIB, Duration::from_micros(20), usize::MAX);
        assert!(wakes < 4096 / 20 && delay < 1.02, "{wakes} {delay}");
    }

    #[test]
    fn large_pieces_are_woken_for() {
        assert_eq!(receive(64 * KIB, Duration::from_micros(50), usize::MAX), (128, 1.0));
    }

    #[test]
    fn a_response_that_comes_quickly_is_never_delayed() {
        assert_eq!(receive(8 * KIB, Duration::from_micros(1), usize::MAX), (1024, 1.0));
    }

    #[test]
    fn a_small_receive_buffer_is_not_left_full_for_long() {
        let (_, delay) = receive(2 * KIB, Duration::from_micros(20), 8 * KIB);
        assert!(delay < 1.1, "{delay}");
    }
}
