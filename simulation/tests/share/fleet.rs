//! The members of a run, as their operator sees them: started, stopped and killed.

use std::sync::Arc;

use fastrand::Rng;
use ottla_testkit::{Cluster, Link};
use tokio::{sync::Notify, task::JoinHandle};

use super::{Journal, member::Application, plan::Plan};

/// How many members may run at a time.
const HOSTS: usize = 3;

pub(super) struct Life {
    pub(super) link: Link,
    shutdown: Arc<Notify>,
    is_closing: bool,
    task: JoinHandle<()>,
}

impl Life {
    pub(super) fn close(&mut self) {
        self.is_closing = true;
        self.shutdown.notify_one();
    }

    /// Its connections close, so the brokers release its records.
    pub(super) fn kill(&self) {
        self.link.refuse();
        self.link.cut();
        self.task.abort();
    }

    /// The application drops its consumer and its jobs, and the process lives on.
    pub(super) fn abandon(&self) {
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

    fn running(&mut self) -> impl Iterator<Item = &mut Life> {
        self.lives.iter_mut().filter(|life| !life.task.is_finished())
    }

    /// Whether some member runs, and has not been told to stop.
    pub(super) fn is_working(&mut self) -> bool {
        self.running().any(|life| !life.is_closing)
    }

    pub(super) fn pick(&mut self, rng: &mut Rng) -> Option<&mut Life> {
        let count = self.running().count() as u32;
        self.running().nth(rng.u32(..count.max(1)) as usize)
    }

    /// Starts a member, if a host is free.
    pub(super) fn start(&mut self, rng: &mut Rng) {
        if self.running().count() == HOSTS {
            return;
        }
        let (member, plan) = (self.lives.len() as u32, self.plan);
        let (config, shutdown) = (plan.config(&self.cluster, member, rng), Arc::new(Notify::new()));
        self.journal.print(|| format!("member {member} has {config:?}"));
        let application = Application { member, plan, journal: self.journal.clone() };
        let task = tokio::spawn(application.run(config, Arc::clone(&shutdown), rng.fork()));
        let link = self.cluster.link(member.to_string());
        self.lives.push(Life { link, shutdown, is_closing: false, task });
    }

    pub(super) async fn close(&mut self) {
        self.lives.iter_mut().for_each(Life::close);
        for life in &mut self.lives {
            if let Some(panic) = (&mut life.task).await.err().and_then(|e| e.try_into_panic().ok())
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}
