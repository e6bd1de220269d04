//! An application that runs a task for each partition, which loads, seeks and fails.

use fastrand::Rng;
use ottla_consumer::{BoxError, Consumer, PartitionBatch, PartitionStream};
use ottla_simulation::consumers::Event;

use super::{Commands, Persona, engine, persona::PLANNED_FAILURE};
use crate::{consumers::journal::number, dice::Dice};

pub(super) async fn run(persona: Persona, consumer: Consumer, mut rng: Rng, commands: Commands) {
    let start = |stream| Task { persona: persona.clone(), stream, rng: rng.fork() }.run();
    let outcome = consumer.run_partitions(engine::shutdown(&persona, commands, None), start).await;
    engine::conclude(&persona, outcome);
}

struct Task {
    persona: Persona,
    stream: PartitionStream,
    rng: Rng,
}

impl Task {
    async fn run(mut self) -> Result<(), BoxError> {
        let (member, journal) = (self.persona.member, self.persona.journal.clone());
        let partition = number(self.stream.topic_partition());
        if !journal.is_calm() && self.rng.one_in(4) {
            // It loads its state, which says where to go on.
            engine::work(&self.persona, None, &mut self.rng).await;
            if !journal.is_calm() && !self.stream.is_revoked() && self.rng.bool() {
                self.stream.seek_to_beginning()?;
                journal.write(Event::Sought { member, partition, offset: 0 });
            }
        }
        while let Some(batch) = self.stream.next_until_caught_up().await {
            self.handle(batch).await?;
        }
        if self.stream.is_caught_up() && !self.stream.is_revoked() {
            journal.write(Event::CaughtUp { member, partition });
        }
        while let Some(batch) = self.stream.next().await {
            self.handle(batch).await?;
        }
        Ok(())
    }

    async fn handle(&mut self, batch: PartitionBatch) -> Result<(), BoxError> {
        let tickets = Vec::from_iter(batch.iter().map(|record| self.persona.receive(record, None)));
        // A failure ends the whole application, so most are let pass.
        if !engine::work(&self.persona, None, &mut self.rng).await && self.rng.one_in(8) {
            return Err(PLANNED_FAILURE.into());
        }
        tickets.into_iter().for_each(|ticket| self.persona.finish(ticket));
        batch.done();
        Ok(())
    }
}
