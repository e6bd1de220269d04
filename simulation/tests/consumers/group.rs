//! The members of a run, as their operator sees them: started, steered, stopped and killed.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use fastrand::Rng;
use ottla_consumer::{ConsumerHandle, GroupState, TopicPartition};
use ottla_simulation::consumers::{Event, Member};
use ottla_testkit::{Cluster, Release};
use tokio::{sync::mpsc, task::JoinHandle};

use super::{
    gauges::Gauges,
    journal::Journal,
    logs::Logs,
    member::{self, Command, Commits, Exit, Habits, Persona, Subscription},
    plan::Plan,
};
use crate::dice::Dice;

/// How many members may live at once.
const HOSTS: usize = 4;

pub(crate) struct Life {
    pub(crate) persona: Persona,
    host: usize,
    /// What it subscribes to at first, and again once the run is calm.
    subscription: Subscription,
    /// It outlives the consumer, which must not keep anything open.
    handle: Arc<OnceLock<ConsumerHandle>>,
    commands: mpsc::UnboundedSender<Command>,
    task: JoinHandle<()>,
    ending: bool,
    gauges: Gauges,
}

impl Life {
    pub(crate) fn tell(&mut self, command: Command) {
        self.persona
            .journal
            .print(|| format!("member {} is told {command:?}", self.persona.member));
        self.ending |= matches!(command, Command::Exit(_));
        // It may have met a fatal error.
        let _ = self.commands.send(command);
    }

    pub(crate) fn crash(&mut self) {
        self.ending = true;
        self.task.abort();
        self.persona.journal.write(Event::Abandoned { member: self.persona.member });
    }

    /// Undoes every command and every pause.
    pub(crate) fn calm_down(&mut self) {
        self.tell(Command::Subscribe(self.subscription));
        let Some(handle) = self.handle() else { return };
        handle.paused().iter().for_each(|name| self.persona.set_paused(handle, name, false));
    }

    pub(crate) fn handle(&self) -> Option<&ConsumerHandle> {
        self.handle.get()
    }

    pub(crate) fn pick_partition(&self, rng: &mut Rng) -> Option<TopicPartition> {
        let assigned = self.handle()?.assignment();
        (!assigned.is_empty()).then(|| rng.pick(assigned.as_slice()))
    }
}

pub(crate) struct Group {
    cluster: Cluster,
    journal: Journal,
    plan: Plan,
    is_static: [bool; HOSTS],
    lives: Vec<Life>,
}

impl Group {
    pub(crate) fn new(cluster: &Cluster, journal: &Journal, plan: Plan, rng: &mut Rng) -> Self {
        let some_static = plan.release > Release::V2_1 && rng.one_in(3);
        let is_static = [(); HOSTS].map(|()| some_static && !rng.one_in(3));
        let (cluster, journal) = (cluster.clone(), journal.clone());
        Self { cluster, journal, plan, is_static, lives: Vec::new() }
    }

    /// Starts a member, if the host that it picks is free.
    pub(crate) fn join(&mut self, rng: &mut Rng) {
        let host = rng.u32(..HOSTS as u32) as usize;
        let on_host = || self.lives.iter().filter(|life| life.host == host);
        if on_host().any(|life| !life.task.is_finished()) {
            return;
        }
        let (member, plan) = (self.lives.len() as Member, self.plan);
        let instance = self.is_static[host].then_some(host);
        let persona = Persona {
            member,
            habits: Habits::new(&plan, rng),
            rough: plan.rough,
            may_be_fenced: instance.is_some() && (plan.rough || on_host().next().is_some()),
            journal: self.journal.clone(),
            memory: Arc::default(),
        };
        let subscription = match persona.habits.by_pattern {
            true => Subscription::Pattern,
            false => Subscription::Topics(plan.topics),
        };
        let config = plan.config(&self.cluster, member, instance, &persona.habits, rng);
        self.journal.print(|| format!("member {member} has {:?} and {config:?}", persona.habits));
        let (handle, (commands, inbox)) = (Arc::default(), mpsc::unbounded_channel());
        let slot = Arc::clone(&handle);
        let life = member::live(persona.clone(), config, subscription, rng.fork(), slot, inbox);
        let task = tokio::spawn(life);
        self.lives.push(Life {
            persona,
            host,
            subscription,
            handle,
            commands,
            task,
            ending: false,
            gauges: Gauges::default(),
        });
    }

    pub(crate) fn living(&mut self) -> impl Iterator<Item = &mut Life> {
        self.lives.iter_mut().filter(|life| !life.ending && !life.task.is_finished())
    }

    pub(crate) fn pick(&mut self, rng: &mut Rng) -> Option<&mut Life> {
        let count = self.living().count() as u32;
        self.living().nth(rng.u32(..count.max(1)) as usize)
    }

    pub(crate) fn auto_committers(&self) -> BTreeSet<Member> {
        let personas = self.lives.iter().map(|life| &life.persona);
        personas.filter(|it| it.habits.commits == Commits::Auto).map(|it| it.member).collect()
    }

    pub(crate) fn look_at_gauges(&mut self, logs: &Logs) {
        for Life { handle, gauges, persona, .. } in self.living() {
            handle.get().into_iter().for_each(|handle| gauges.look(handle, persona, logs));
        }
    }

    /// Whether every member is in the group or has gone, so that no commit from outside is to come.
    pub(crate) fn is_settled(&self) -> bool {
        let is_member = |handle: &ConsumerHandle| handle.stats().group_state == GroupState::Stable;
        let mut running = self.lives.iter().filter(|life| !life.task.is_finished());
        running.all(|life| !life.ending && life.handle().is_some_and(is_member))
    }

    /// In how many partitions the living know where the log ends.
    pub(crate) fn known_ends(&mut self) -> usize {
        let all = self.living().filter_map(|life| Some(life.handle()?.stats().partitions));
        all.flatten().filter(|(_, partition)| partition.end_offset.is_some()).count()
    }

    /// What members still count as buffered or unfinished, whether they live or not.
    pub(crate) fn counters(&self) -> impl Iterator<Item = (&'static str, Member, usize)> {
        self.lives.iter().filter_map(|life| Some((life.persona.member, life.handle()?))).flat_map(
            |(member, handle)| {
                let stats = handle.stats();
                [
                    ("buffered bytes", member, stats.prefetched_bytes),
                    ("unacked records", member, stats.unacked_records),
                    ("unacked bytes", member, stats.unacked_bytes),
                ]
            },
        )
    }

    pub(crate) async fn close(&mut self) {
        self.living().for_each(|life| life.tell(Command::Exit(Exit::CommitAndClose)));
        for life in &mut self.lives {
            life.gauges.report(&life.persona);
            if let Some(panic) = (&mut life.task).await.err().and_then(|e| e.try_into_panic().ok())
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}
