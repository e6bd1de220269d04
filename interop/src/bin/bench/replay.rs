//! Reads recorded responses, so that ottla has every core to itself.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use ottla_consumer::{Consumer, ConsumerConfig};
use ottla_protocol::ApiKey;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;

use crate::job::{Job, Tally};

/// The responses to each API, in their order.
#[derive(Clone, Default)]
struct Tape(Arc<Mutex<BTreeMap<i16, VecDeque<Vec<u8>>>>>);

impl Tape {
    fn with<T>(&self, api: i16, access: impl FnOnce(&mut VecDeque<Vec<u8>>) -> T) -> T {
        access(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(api).or_default())
    }

    /// Each fetch follows from the one before, so they replay in order. Other answers never change.
    fn play(&self, api: i16) -> Option<Vec<u8>> {
        self.with(api, |responses| match api == ApiKey::Fetch as i16 {
            true => responses.pop_front(),
            false => responses.back().cloned(),
        })
    }

    /// Answers from `broker` and records that, or without a broker plays the recording.
    async fn serve(
        self,
        mut client: DuplexStream,
        mut broker: Option<TcpStream>,
    ) -> io::Result<()> {
        loop {
            let request = frame(&mut client).await?;
            let api = i16::from_be_bytes([request[4], request[5]]);
            let response = match &mut broker {
                Some(broker) => {
                    broker.write_all(&request).await?;
                    let response = frame(broker).await?;
                    self.with(api, |responses| responses.push_back(response.clone()));
                    Some(response)
                }
                None => self.play(api),
            };
            if let Some(mut response) = response {
                // The correlation id.
                response[4..8].copy_from_slice(&request[8..12]);
                client.write_all(&response).await?;
            }
        }
    }

    async fn read(&self, job: &Job, recording: bool) -> Result<Tally> {
        let tape = self.clone();
        let config = ConsumerConfig::from_pairs(job.settings.iter().cloned())?;
        let config = config.connector(move |host: String, port| {
            let tape = tape.clone();
            async move {
                let broker =
                    if recording { Some(TcpStream::connect((host, port)).await?) } else { None };
                let (ours, theirs) = tokio::io::duplex(256 << 10);
                tokio::spawn(tape.serve(ours, broker));
                Ok(theirs)
            }
        });

        let mut tally = job.start();
        let mut consumer = Consumer::connect(config).await?;
        let partitions = consumer.partitions_for(&job.topic).await?;
        consumer.assign(&partitions)?;
        consumer.seek_to_beginning(&partitions)?;
        while tally.wants_more() {
            for record in &consumer.poll().await? {
                tally.add(record.partition(), record.offset(), record.key(), record.value());
            }
        }
        Ok(tally)
    }
}

/// One frame, with its length.
async fn frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    let mut frame = length.to_be_bytes().to_vec();
    frame.resize(4 + length as usize, 0);
    stream.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}

/// Reads the topic once from the broker, and then measures reading the recording.
pub(crate) async fn run(job: &Job) -> Result<()> {
    let tape = Tape::default();
    tape.read(job, true).await?;
    tape.read(job, false).await?.finish()
}
