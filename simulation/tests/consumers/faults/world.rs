//! The parts of a run, and what each fault does to them.

use std::time::Duration;

use fastrand::Rng;
use ottla_simulation::consumers::Event;
use ottla_testkit::{Broker, Cluster, protocol::ApiKey};
use tokio::time::sleep;

use super::{
    Fault::{self, *},
    requests::{self, FETCHES, REFUSALS},
};
use crate::{
    consumers::{
        group::Group,
        journal::{Journal, number},
        logs::Logs,
        member::{Command, Exit, Subscription},
        plan::{GROUP, Plan, RETENTION, SESSION},
    },
    dice::{Dice, ms},
    outages::{LinkFault, Outages, RequestFault},
};

pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) journal: Journal,
    pub(crate) plan: Plan,
    pub(crate) logs: Logs,
    pub(crate) group: Group,
    pub(crate) rng: Rng,
    pub(crate) outages: Outages,
}

impl World {
    pub(crate) fn new(cluster: Cluster, journal: Journal, plan: Plan, mut rng: Rng) -> Self {
        let logs = Logs::new(&cluster, &journal, plan, &mut rng);
        let group = Group::new(&cluster, &journal, plan, &mut rng);
        let outages = Outages::new(&cluster, &journal);
        Self { cluster, journal, plan, logs, group, rng, outages }
    }

    /// Lets time pass, and looks at the members' figures meanwhile.
    pub(crate) async fn wait(&mut self, mut time: Duration) {
        loop {
            let step = time.min(ms(250));
            sleep(step).await;
            self.group.look_at_gauges(&self.logs);
            time -= step;
            if time.is_zero() {
                return;
            }
        }
    }

    pub(crate) async fn inflict(&mut self, fault: Fault) {
        let (rng, coordinator) = (&mut self.rng, self.cluster.group(GROUP));
        let broker = self.cluster.broker(rng.i32(0..self.plan.brokers as i32));
        let Some(partition) = self.logs.pick(rng) else { return };
        let topic = partition.topic_partition().topic().to_owned();
        self.journal.print(|| format!("{fault:?}, with {broker:?} and {partition:?} at hand"));
        match fault {
            Join => self.group.join(rng),
            Leave | Crash | Rejoin | Resubscribe | ReplaceListener | Freeze => self.command(fault),
            Seek | Pause | CommitFromAfar | Rebalance => _ = self.steer(fault),
            Cut => self.break_link(LinkFault::Cut, broker.id()),
            Refuse => self.break_link(LinkFault::Refuse, broker.id()),
            Silence => self.break_link(LinkFault::Silence, broker.id()),
            AssignByHand => {
                let offset = rng.bool().then(|| rng.i64(0..=partition.end_offset().min(8)));
                let command = Command::Assign(partition.topic_partition().clone(), offset);
                self.group.pick(rng).into_iter().for_each(|life| life.tell(command.clone()));
            }
            Strand => self.strand().await,
            Tamper => self.outages.intercept(RequestFault::Tamper, REFUSALS, rng),
            Reject => self.outages.intercept(RequestFault::Reject, REFUSALS, rng),
            SlowFetch => self.outages.intercept(RequestFault::Slow, FETCHES, rng),
            Corrupt => {
                requests::corrupt_next_fetch(&self.cluster, &self.journal);
                if rng.bool() {
                    self.move_leaders_after_records(broker).await;
                }
            }
            Recreate => {
                self.logs.delete_topic(&topic);
                if !rng.one_in(3) {
                    self.logs.create_topics(rng);
                }
            }
            AddPartition if self.logs.partitions().count() < 6 => {
                self.logs.add_partition(&topic, rng)
            }
            Compact => self.logs.compact(rng),
            Hollow => self.logs.hollow(rng),
            Trim => self.logs.trim(rng),
            Truncate => {
                self.logs.truncate(rng);
                (0..rng.u32(..6)).for_each(|_| self.logs.produce(rng));
            }
            MoveLeader if broker.is_running() => {
                partition.move_leader(broker.id());
                self.journal
                    .write(Event::LeaderMoved { partition: number(partition.topic_partition()) });
            }
            MoveCoordinator if broker.is_running() => coordinator.move_coordinator(broker.id()),
            AddPartition | MoveLeader | MoveCoordinator => {}
            EvictFetchSessions => broker.evict_fetch_sessions(),
            Suspend => tokio::time::advance(rng.time(2500)).await,
            Evict => {
                let members = coordinator.members();
                if !members.is_empty() {
                    coordinator.evict(&rng.pick(&members).id);
                }
            }
            Estrange => self.estrange().await,
            UnsettleCommit => {
                let settle = self.logs.unsettle_commit(&partition);
                self.outages.later(rng, settle);
            }
            Deny if rng.bool() => {
                coordinator.deny();
                self.outages.later(rng, move || coordinator.allow());
            }
            Deny => self.outages.deny_topic(topic, rng),
            RemoveLeader => self.outages.remove_leader(partition, broker, rng),
            StopBroker => self.outages.stop_broker(broker, rng),
            Readdress => broker.restart_at_new_address(),
        }
    }

    fn command(&mut self, fault: Fault) {
        let (rng, topics) = (&mut self.rng, self.plan.topics);
        let Some(life) = self.group.pick(rng) else { return };
        life.tell(match fault {
            Crash => return life.crash(),
            Leave => Command::Exit(rng.pick(&[
                Exit::CommitAndClose,
                Exit::Close,
                Exit::Close,
                Exit::CloseWithoutCommit,
            ])),
            Rejoin => Command::Rejoin,
            Resubscribe if rng.one_in(5) => Command::Subscribe(Subscription::Pattern),
            Resubscribe => {
                let topics = rng.pick(&[topics, &topics[..1], &topics[topics.len() - 1..]]);
                Command::Subscribe(Subscription::Topics(topics))
            }
            Freeze => Command::Freeze(rng.time(3000)),
            _ => Command::ReplaceListener,
        });
    }

    /// Uses a member's handle, whatever its poll loop is doing.
    fn steer(&mut self, fault: Fault) -> Option<()> {
        let rng = &mut self.rng;
        let life = self.group.pick(rng)?;
        let (persona, handle, name) = (&life.persona, life.handle()?, life.pick_partition(rng)?);
        match fault {
            Seek => {
                let end = self.logs.find(&name)?.end_offset();
                let near = handle.stats().partitions.get(&name)?.position.unwrap_or(0);
                persona.seek(handle, &name, (near + rng.i64(-8..4)).clamp(0, end));
            }
            Pause => persona.set_paused(handle, &name, !handle.paused().contains(&name)),
            CommitFromAfar => persona.report(handle.commit_nowait()),
            // It is refused while the member is between two subscriptions.
            _ if rng.bool() => handle.request_rebalance().ok()?,
            _ => self.cluster.group(GROUP).rebalance(),
        }
        Some(())
    }

    fn break_link(&mut self, fault: LinkFault, broker: i32) {
        let whole = match self.group.pick(&mut self.rng) {
            Some(life) => self.cluster.link(life.persona.member.to_string()),
            None => self.cluster.all_links(),
        };
        let coordinator = self.cluster.group(GROUP).coordinator().unwrap_or(broker);
        self.outages.break_link(fault, whole, [coordinator, broker], &mut self.rng);
    }

    /// Leaders move while a member may still be deciding what to do about a damaged batch.
    async fn move_leaders_after_records(&mut self, broker: Broker) {
        (0..3).for_each(|_| self.logs.produce(&mut self.rng));
        sleep(self.rng.time(200)).await;
        if broker.is_running() {
            self.logs.partitions().for_each(|partition| partition.move_leader(broker.id()));
        }
    }

    async fn strand(&mut self) {
        let Some(life) = self.group.pick(&mut self.rng) else { return };
        let link = self.cluster.link(life.persona.member.to_string());
        if self.rng.bool() {
            link.silence()
        } else {
            link.refuse()
        }
        sleep(self.rng.time(1500)).await;
        life.tell(Command::Exit(Exit::Close));
        self.outages.later(&mut self.rng, move || link.restore());
    }

    /// Nothing is written for longer than offsets are kept, and then the group is empty for a moment.
    pub(crate) async fn lull(&mut self) {
        self.journal.print(|| "a lull".to_owned());
        self.wait(RETENTION + ms(5000)).await;
        for life in self.group.living() {
            if self.rng.bool() { life.crash() } else { life.tell(Command::Exit(Exit::Close)) }
        }
        sleep(2 * SESSION).await;
        self.group.join(&mut self.rng);
    }

    async fn estrange(&mut self) {
        // It takes long, so most runs do without.
        let (rare, keys) = (self.rng.one_in(3), [ApiKey::Heartbeat, ApiKey::JoinGroup]);
        let Some(life) = self.group.pick(&mut self.rng).filter(|_| rare) else { return };
        let rule = self.cluster.on_any().link(life.persona.member.to_string()).always();
        let deafness = rule.when(move |request| keys.contains(&request.api_key)).never_answer();
        self.group.join(&mut self.rng);
        sleep(4 * SESSION).await;
        (0..5).for_each(|_| self.logs.produce(&mut self.rng));
        sleep(ms(100)).await;
        deafness.remove();
    }
}
