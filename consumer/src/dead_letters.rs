//! A topic for the records that a processor gives up on.

use std::{pin::Pin, sync::Arc};

use ottla_producer::{Message, Producer};

use crate::{BoxError, Error, OwnedRecord};

/// An error can quote a whole record, which could make the dead letter too large to write.
const LONGEST_CAUSE: usize = 1024;

type Writing = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

/// A hook for [`Processor::on_failure`](crate::Processor::on_failure) that writes each failed record
/// to `topic`. The record counts as done only once its dead letter is written.
///
/// The dead letter has the record's key, value and headers, and then these headers, as text:
///
/// | Header | |
/// |---|---|
/// | `ottla.origin.topic`, `ottla.origin.partition`, `ottla.origin.offset` | Where the record is |
/// | `ottla.origin.timestamp` | Its timestamp, if it has one. The dead letter's own is the time of the failure. |
/// | `ottla.error` | The first KiB of the error |
///
/// ```no_run
/// # use ottla_consumer::{BoxError, Consumer, Processor, dead_letter_topic, producer::Producer};
/// # async fn run(consumer: Consumer, producer: Producer) -> Result<(), BoxError> {
/// Processor::new(async |record, _| Ok(println!("{:?}", str::from_utf8(record.value().unwrap_or_default())?)))
///     .on_failure(dead_letter_topic(&producer, "orders.dead"))
///     .run(consumer, std::future::pending::<()>())
///     .await?;
/// # Ok(())
/// # }
/// ```
#[doc(alias = "dlq", alias = "DeadLetterPublishingRecoverer")]
pub fn dead_letter_topic(
    producer: &Producer,
    topic: &str,
) -> impl Fn(OwnedRecord, Error) -> Writing + Clone + Send + Sync + use<> {
    let shared = Arc::new((producer.clone(), topic.to_owned()));
    move |record, error| {
        let shared = Arc::clone(&shared);
        Box::pin(async move {
            let (producer, topic) = &*shared;
            producer.send(dead_letter(topic, &record, &error)).await?.await?;
            Ok(())
        })
    }
}

fn dead_letter<'a>(topic: &'a str, record: &'a OwnedRecord, error: &Error) -> Message<'a> {
    let mut cause = error.to_string();
    cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
    let message = Message::to(topic).key(record.key()).value(record.value());
    let message = (record.headers())
        .fold(message, |message, header| message.header(header.key_bytes(), header.value()))
        .header("ottla.origin.topic", record.topic())
        .header("ottla.origin.partition", record.partition().to_string())
        .header("ottla.origin.offset", record.offset().to_string());
    (record.timestamp().into_iter())
        .fold(message, |message, time| message.header("ottla.origin.timestamp", time.to_string()))
        .header("ottla.error", cause)
}
