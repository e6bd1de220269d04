//! Share groups (KIP-932).

mod acknowledgements;
mod acquisition;
mod members;
mod sessions;

use ottla_protocol::messages::AcknowledgementBatch;
use ottla_raw_client::share::Member;

use crate::stage::Stage;

const GAP: i8 = AcknowledgementBatch::GAP;
const ACCEPT: i8 = AcknowledgementBatch::ACCEPT;
const RELEASE: i8 = AcknowledgementBatch::RELEASE;
const REJECT: i8 = AcknowledgementBatch::REJECT;
const RENEW: i8 = AcknowledgementBatch::RENEW;

async fn member(stage: &Stage, id: &str) -> Member {
    Member::new(stage.client().await, &stage.group, id, &stage.topic).await
}

/// A group that reads one partition from its start, with a member that has joined. The partition has
/// one batch of each size given.
async fn queue(batches: &[usize], configs: &[(&str, &str)]) -> (Stage, Member) {
    let stage = Stage::new(1).await;
    let always = [("share.auto.offset.reset", "earliest"), ("share.heartbeat.interval.ms", "700")];
    stage.configure_group(&[configs, &always].concat()).await;
    for &size in batches {
        stage.append(0, &vec![1; size]).await;
    }
    let mut first = member(&stage, "a").await;
    first.join_and_own().await;
    // A broker applies settings some time after it has accepted them. The interval shows when.
    first.client.until(&first.bare(first.epoch), |it| it.heartbeat_interval_ms == 700).await;
    (stage, first)
}
