use std::process::Stdio;

use anyhow::Result;
use ottla_interop::{Bulk, Codec, Isolation, Library, Record};

use super::*;

#[tokio::test]
async fn a_topic_piped_through_consume_and_produce_is_identical_to_java() -> Result<()> {
    let kafka = kafka().await?;
    let (from, to) = (kafka.topic("from", 3).await?, kafka.topic("to", 3).await?);
    let producer = kafka.producer(Library::Java).codec(Codec::Zstd).open().await?;
    producer.send_bulk(&from, Bulk::new(20_000).varied()).await?;
    let awkward = [
        Record::new(Vec::from_iter(0..=255)).key(*b"\xff\n").header("null", None),
        Record::new("é\r\n\u{2028}\"\\").key("").header("h", Some(b"\xfe")).header("h", Some(b"")),
        Record::new(r#"{"base64":"AA=="}"#).timestamp(0),
        Record::new(vec![0x80; 900_000]),
    ];
    producer.send(&from, awkward).await?;

    let mut consume = ottla(kafka, &format!("consume {from} -e --format json"))?;
    let mut consume = consume.stdout(Stdio::piped()).spawn()?;
    let mut produce = ottla(kafka, &format!("produce {to} --format json"))?;
    produce.stdin(consume.stdout.take().context("no pipe")?);
    // If it fails, its end of the pipe closes, and that ends the other.
    let produced = stdout(produce).await;
    assert!(consume.wait()?.success());
    produced?;

    let original = kafka.digest(&from, Isolation::ReadCommitted).await?;
    assert_eq!(original.len(), 20_004);
    kafka.digest(&to, Isolation::ReadCommitted).await?.ensure_same_as(&original)
}
