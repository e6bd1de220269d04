//! One application around one consumer: what it can be told, and how it starts.

mod callback;
mod engine;
mod habits;
mod partition_tasks;
mod persona;
mod poll_loop;
mod processor;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use fastrand::Rng;
use ottla_consumer::{Consumer, ConsumerConfig, ConsumerHandle, Error, TopicPartition};
use tokio::sync::mpsc;

use self::{
    callback::{Callback, Listener},
    habits::Form,
};
pub(crate) use self::{
    habits::{Commits, Habits},
    persona::Persona,
};
use crate::consumers::plan::TOPICS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subscription {
    Topics(&'static [&'static str]),
    /// Matches every topic of a run.
    Pattern,
}

impl Subscription {
    fn apply(self, consumer: &Consumer) -> Result<(), Error> {
        match self {
            Self::Topics(topics) => consumer.subscribe(topics),
            Self::Pattern => consumer.subscribe_pattern(TOPICS.join("|")),
        }
    }

    /// Subscribes with a new listener, in either style.
    fn listen(self, consumer: &Consumer, persona: &Persona, rng: &mut Rng) -> Result<(), Error> {
        let (it, pattern) =
            (Listener { persona: persona.clone(), rng: rng.fork() }, TOPICS.join("|"));
        match (self, rng.bool()) {
            (Self::Topics(topics), true) => consumer.subscribe_with_listener(topics, it),
            (Self::Topics(topics), false) => consumer.subscribe_with_listener(topics, Callback(it)),
            (Self::Pattern, true) => consumer.subscribe_pattern_with_listener(pattern, it),
            (Self::Pattern, false) => {
                consumer.subscribe_pattern_with_listener(pattern, Callback(it))
            }
        }
    }
}

/// What the run tells an application to do. It cancels whatever poll is waiting. One that has
/// given its consumer away heeds only `Exit`, and `Freeze` by pausing its processor.
#[derive(Clone, Debug)]
pub(crate) enum Command {
    /// Does not poll for this long.
    Freeze(Duration),
    Subscribe(Subscription),
    ReplaceListener,
    /// Unsubscribes, and subscribes again.
    Rejoin,
    /// Unsubscribes, and reads this partition beside the group until it subscribes again.
    Assign(TopicPartition, Option<i64>),
    Exit(Exit),
}

pub(crate) type Commands = mpsc::UnboundedReceiver<Command>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Exit {
    CommitAndClose,
    /// As after a handler has failed, so the last records are not finished.
    Close,
    CloseWithoutCommit,
}

/// Runs until it is told to exit or meets a fatal error. `handle` is set once it has connected.
pub(crate) async fn live(
    persona: Persona,
    config: ConsumerConfig,
    subscription: Subscription,
    mut rng: Rng,
    handle: Arc<OnceLock<ConsumerHandle>>,
    commands: Commands,
) {
    let consumer = match Consumer::connect(config).await {
        Ok(consumer) => consumer,
        failed => return persona.report(failed),
    };
    handle.get_or_init(|| consumer.handle());
    persona.report(subscription.listen(&consumer, &persona, &mut rng));
    match persona.habits.form {
        Form::Processor(order) => processor::run(persona, consumer, order, rng, commands).await,
        Form::BatchProcessor => processor::run_batches(persona, consumer, rng, commands).await,
        Form::PartitionTasks => partition_tasks::run(persona, consumer, rng, commands).await,
        Form::OwnLoop => poll_loop::run(persona, consumer, subscription, rng, commands).await,
    }
}
