//! The producers of a run, as their operator sees them: started, stopped and killed.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use fastrand::Rng;
use ottla_testkit::{Cluster, Link};
use tokio::task::JoinHandle;

use super::{
    Journal,
    plan::{Kind, Plan, transactional_id},
    writer::{Signals, Writer},
};

/// Each has a transactional id of its own.
pub(super) const HOSTS: u32 = 2;

pub(super) struct Life {
    host: u32,
    pub(super) link: Link,
    signals: Arc<Signals>,
    task: JoinHandle<()>,
}

impl Life {
    pub(super) fn close(&self) {
        self.signals.must_close.store(true, Relaxed);
    }

    /// A producer that is only dropped would still deliver what it has.
    pub(super) fn crash(&self) {
        self.link.refuse();
        self.link.cut();
        self.task.abort();
    }
}

pub(super) struct Fleet {
    cluster: Cluster,
    journal: Journal,
    plan: Plan,
    lives: Vec<Life>,
}

impl Fleet {
    pub(super) fn new(cluster: &Cluster, journal: &Journal, plan: Plan) -> Self {
        Self { cluster: cluster.clone(), journal: journal.clone(), plan, lives: Vec::new() }
    }

    /// The lives that still run on a host, oldest first.
    pub(super) fn on(&self, host: u32) -> impl DoubleEndedIterator<Item = &Life> {
        self.lives.iter().filter(move |life| life.host == host && !life.task.is_finished())
    }

    pub(super) fn start(&mut self, host: u32, rng: &mut Rng) {
        let (producer, plan) = (self.lives.len() as u32, self.plan);
        let signals = Arc::new(Signals::default());
        // An earlier life's request for the id may be the later to arrive.
        for earlier in self.lives.iter().filter(|life| life.host == host) {
            earlier.signals.may_be_fenced.store(true, Relaxed);
            signals.may_be_fenced.store(true, Relaxed);
        }
        let mut config = plan.config(&self.cluster, producer, rng);
        if plan.kind != Kind::Idempotent {
            config = config
                .transactional_id(transactional_id(host))
                .transaction_timeout(plan.transaction_timeout());
        }
        self.journal.print(|| format!("producer {producer} on host {host} has {config:?}"));
        let journal = self.journal.clone();
        let writer =
            Writer { producer, plan, journal, signals: Arc::clone(&signals), rng: rng.fork() };
        let task = match plan.kind {
            Kind::Idempotent => tokio::spawn(writer.write_records(config)),
            Kind::Transactional => tokio::spawn(writer.write_transactions(config, host)),
            Kind::Pipeline(assignor) => {
                let input = plan.input_config(&self.cluster, producer, assignor, rng);
                tokio::spawn(writer.copy(self.cluster.clone(), input, config))
            }
        };
        self.lives.push(Life {
            host,
            link: self.cluster.link(producer.to_string()),
            signals,
            task,
        });
    }

    /// Whether some life on the host has written all that it was to after the faults.
    pub(super) fn has_recovered(&self, host: u32) -> bool {
        self.lives.iter().any(|life| life.host == host && life.signals.has_recovered.load(Relaxed))
    }

    pub(super) async fn close(&mut self) {
        self.lives.iter().for_each(Life::close);
        for life in &mut self.lives {
            if let Some(panic) = (&mut life.task).await.err().and_then(|e| e.try_into_panic().ok())
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}
