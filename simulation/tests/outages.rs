//! What is done to brokers, links and requests, whichever client is being tried.

use std::time::Duration;

use fastrand::Rng;
use ottla_testkit::{
    Broker, Cluster, Link, Partition, Received,
    protocol::{ApiKey, ErrorCode},
};

use crate::{
    clock::Clock,
    dice::{Dice, ms},
};

/// Kinds of request, each with refusals that a healthy cluster may give it.
pub(crate) type Refusals = &'static [(ApiKey, &'static [ErrorCode])];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkFault {
    Cut,
    Refuse,
    Silence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestFault {
    /// The request or its reply is lost, cut short or late.
    Tamper,
    Reject,
    /// The reply is late, but within every deadline.
    Slow,
}

type Repair = Box<dyn FnOnce()>;

pub(crate) struct Outages {
    cluster: Cluster,
    clock: Clock,
    repairs: Vec<(Duration, Repair)>,
    longest_delay: Duration,
}

impl Outages {
    pub(crate) fn new(cluster: &Cluster, clock: &Clock) -> Self {
        let (repairs, longest_delay) = Default::default();
        Self { cluster: cluster.clone(), clock: clock.clone(), repairs, longest_delay }
    }

    /// The longest that a request may be kept from being handled.
    pub(crate) fn longest_delay(&self) -> Duration {
        self.longest_delay
    }

    /// Ends the faults that were to last no longer than `until`.
    pub(crate) fn repair(&mut self, until: Duration) {
        self.repairs.extract_if(.., |(at, _)| *at <= until).for_each(|(_, repair)| repair());
    }

    /// Lets a fault last for up to four seconds.
    pub(crate) fn later(&mut self, rng: &mut Rng, repair: impl FnOnce() + 'static) {
        let time = rng.time(4000);
        self.clock.print(|| format!("  for {time:?}"));
        self.repairs.push((self.clock.now() + time, Box::new(repair)));
    }

    pub(crate) fn stop_broker(&mut self, broker: Broker, rng: &mut Rng) {
        broker.stop();
        self.later(rng, move || broker.start());
    }

    pub(crate) fn deny_topic(&mut self, topic: String, rng: &mut Rng) {
        let cluster = self.cluster.clone();
        cluster.deny_topic(&topic);
        self.later(rng, move || cluster.allow_topic(&topic));
    }

    pub(crate) fn remove_leader(&mut self, partition: Partition, successor: Broker, rng: &mut Rng) {
        partition.remove_leader();
        let (cluster, topic) =
            (self.cluster.clone(), partition.topic_partition().topic().to_owned());
        let id = cluster.topic_id(&topic);
        self.later(rng, move || {
            successor.start();
            if cluster.topic_id(&topic) == id {
                partition.move_leader(successor.id());
            }
        });
    }

    /// Breaks a client's `whole` link, its part to one of two brokers, or everybody's to `broker`.
    pub(crate) fn break_link(
        &mut self,
        fault: LinkFault,
        whole: Link,
        [coordinator, broker]: [i32; 2],
        rng: &mut Rng,
    ) {
        let link = rng.pick(&[
            whole.to_broker(coordinator),
            whole.to_broker(broker),
            self.cluster.all_links().to_broker(broker),
            whole,
        ]);
        self.clock.print(|| format!("  on {link:?}"));
        match fault {
            LinkFault::Cut => return link.cut(),
            LinkFault::Refuse => link.refuse(),
            LinkFault::Silence => link.silence(),
        }
        self.later(rng, move || link.restore());
    }

    /// Does something to the next few requests of one kind, unless the run turns calm first.
    pub(crate) fn intercept(&mut self, fault: RequestFault, refusals: Refusals, rng: &mut Rng) {
        let (key, codes) = rng.pick(refusals);
        let (times, time, code) = (rng.pick(&[1, 1, 2, 5]), rng.time(1500), rng.pick(codes));
        let (how, bytes) = (rng.u32(..7), rng.pick(&[0, 3, 9, 60]));
        let clock = self.clock.clone();
        let wanted = move |request: &Received| request.api_key == key && !clock.is_calm();
        let rule = self.cluster.on_any().when(wanted).times(times);
        self.clock.print(|| format!("  {times} of {key:?}: way {how}, {time:?} or {code}"));
        match (fault, how) {
            (RequestFault::Slow, _) => _ = rule.delay_reply(time.min(ms(400))),
            (RequestFault::Reject, _) => _ = rule.fail(code),
            (_, 0) => _ = rule.disconnect(),
            (_, 1) => _ = rule.never_answer(),
            (_, 2) => _ = rule.cut_reply(bytes),
            (_, 3 | 4) => _ = rule.delay_reply(time),
            (_, slow) => {
                self.longest_delay = self.longest_delay.max(time);
                _ = if slow == 5 { rule.delay(time) } else { rule.throttle(time) };
            }
        }
    }
}
