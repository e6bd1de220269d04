//! One application around a pipeline. It ends once the run is calm and all input is committed.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use ottla_consumer::{BoxError, ConsumerConfig, Pipeline, PipelineError, Record};
use ottla_producer::{Message, ProducerConfig, Transaction};
use ottla_simulation::producers::Id;
use ottla_testkit::Cluster;
use tokio::time::sleep;

use super::{
    Journal,
    plan::{GROUP, INPUT, OUTPUT},
    writer::{Writer, foresees},
};
use crate::{
    dice::{Dice, ms},
    patience::Patience,
    records::id_of,
};

const PLANNED_FAILURE: &str = "a planned failure";

pub(super) fn add_input(cluster: &Cluster, journal: &Journal, rng: &mut Rng) {
    let ids = (0..rng.pick(&[1, 3, 12])).map(|_| journal.number().to_be_bytes().to_vec());
    rng.pick(&cluster.partitions(INPUT)).append(ids);
}

pub(super) fn inputs(cluster: &Cluster) -> Vec<Vec<Id>> {
    let logs = cluster.partitions(INPUT).into_iter().map(|partition| partition.records());
    logs.map(|log| log.iter().map(|(_, record)| id_of(record.value())).collect()).collect()
}

fn is_all_committed(cluster: &Cluster) -> bool {
    (0..).zip(inputs(cluster)).all(|(partition, ids)| {
        cluster.group(GROUP).committed(INPUT, partition).unwrap_or(0) == ids.len() as i64
    })
}

impl Writer {
    pub(super) async fn copy(mut self, cluster: Cluster, from: ConsumerConfig, to: ProducerConfig) {
        let mut pipeline = match Pipeline::connect(from, to).await {
            Ok(pipeline) => pipeline.commit_interval(ms(self.rng.pick(&[5, 100]))),
            Err(error) => return self.pipeline_failed(&error),
        };
        pipeline.consumer().subscribe([INPUT]).unwrap();
        while self.goes_on() {
            let is_calm = self.journal.is_calm();
            let patience = match !is_calm && self.rng.one_in(6) {
                true => Patience::short(&mut self.rng),
                false => Patience::time(ms(100_000)),
            };
            let (mut rng, rough) = (self.rng.fork(), self.plan.rough);
            let transform = async move |record: Record<'_>, transaction: &Transaction| {
                if !is_calm {
                    misbehave(rough, &mut rng).await?;
                }
                let message = Message::to(OUTPUT).key(vec![rng.u8(..12)]).timestamp(1);
                transaction.send(message.value(record.value())).await?;
                Ok(())
            };
            if let Some(Err(error)) = patience.with(pipeline.step(sleep(ms(200)), transform)).await
            {
                self.pipeline_failed(&error);
                if error.is_fatal() {
                    break;
                }
            }
            self.signals.has_recovered.store(is_calm && is_all_committed(&cluster), Relaxed);
        }
        pipeline.close().await.unwrap_or_else(|error| self.pipeline_failed(&error));
    }

    fn pipeline_failed(&self, error: &PipelineError) {
        let foreseen = match error {
            PipelineError::Producer(error) => foresees(error, self.plan, &self.signals),
            PipelineError::Transform { cause, .. } => match cause.downcast_ref() {
                Some(error) => foresees(error, self.plan, &self.signals),
                None => cause.to_string() == PLANNED_FAILURE,
            },
            _ => self.plan.rough,
        };
        self.fail(error, foreseen);
    }
}

/// In a rough run it may stand still until its group has dropped the member, which makes a zombie.
async fn misbehave(rough: bool, rng: &mut Rng) -> Result<(), BoxError> {
    let longest = if rough && rng.one_in(20) { 4000 } else { 20 };
    sleep(rng.time(longest)).await;
    if rng.one_in(30) { Err(PLANNED_FAILURE.into()) } else { Ok(()) }
}
