//! `ottla consume --share`. A record is accepted once it is written and flushed. Any other that was
//! acquired is released, by dropping its ack.

use std::pin::pin;

use anyhow::{Result, bail, ensure};
use ottla_admin::{Admin, ClientConfig};
use ottla_consumer::{Error, ShareAck, ShareConsumer, ShareConsumerConfig};
use tokio::time::timeout;

use super::{Args, LAST_WRITE, printer::Printer};
use crate::{
    cluster::ClusterArgs,
    program::Status,
    stop::Stop,
    terminal::{self, Reader},
};

pub(super) async fn run(
    args: &Args,
    group: &str,
    cluster: &ClusterArgs,
    stop: &mut Stop,
) -> Result<Status> {
    ensure!(
        !cluster.sets("enable.auto.commit"),
        "--share accepts each record that it prints; to only look, leave out --share and -g"
    );
    let config = cluster.share_consumer(ShareConsumerConfig::default())?.group_id(group);
    let mut consumer = tokio::select! {
        consumer = start(args, config) => consumer?,
        () = stop.requested() => return Ok(Status::Done),
    };
    let outcome = copy(args, &mut consumer, stop).await;
    tokio::select! {
        closed = consumer.close() => outcome.and(closed.map_err(Into::into)).map(|()| Status::Done),
        () = stop.requested() => bail!("stopped while closing, so the last records may be read again"),
    }
}

async fn start(args: &Args, config: ShareConsumerConfig) -> Result<ShareConsumer> {
    // A member would wait for a mistyped topic to appear.
    let admin = Admin::connect(ClientConfig::from(&config)).await?;
    admin.describe_topics(&args.topics).await.all()?;
    let consumer = ShareConsumer::connect(config).await?;
    consumer.subscribe(&args.topics)?;
    Ok(consumer)
}

async fn copy(args: &Args, consumer: &mut ShareConsumer, stop: &mut Stop) -> Result<()> {
    let (mut printer, mut acks) = (Printer::new(args.format.clone()), Vec::<ShareAck>::new());
    let mut allowed =
        args.max_messages.map_or(usize::MAX, |max| max.try_into().unwrap_or(usize::MAX));
    while allowed > 0 {
        // No more are acquired than are wanted, since a release spends one of a record's deliveries.
        let polled = tokio::select! {
            polled = consumer.poll_at_most(allowed) => polled,
            () = stop.requested() => break,
        };
        let records = match polled {
            Ok(records) => records,
            // These only repeat records.
            Err(error @ (Error::AckFailed { .. } | Error::PollIntervalExceeded { .. })) => {
                terminal::warning(error);
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        allowed -= records.len();
        for (record, ack) in records {
            printer.push(&record.as_record());
            acks.push(ack);
        }
        let mut write = pin!(printer.flush());
        let reader = tokio::select! {
            reader = &mut write => reader?,
            () = stop.requested() => {
                allowed = 0;
                timeout(LAST_WRITE, write).await.unwrap_or(Ok(Reader::Gone))?
            }
        };
        if reader == Reader::Gone {
            break;
        }
        acks.drain(..).for_each(|ack| drop(ack.accept()));
    }
    Ok(())
}
