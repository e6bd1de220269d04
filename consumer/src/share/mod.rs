//! Share groups (KIP-932): members take records from the same partitions, and ack each one.
//!
//! It has the shape of the ordinary consumer: components that do no I/O behind one mutex, and thin
//! tasks.
//!
//! | Module | Job |
//! |---|---|
//! | `consumer`, `records`, `ack`, `config` | What the application calls, and what it gets back |
//! | `acquisition` | The lock-free way from an ack, on any thread, to the consumer and back |
//! | `demand`, `turns` | How many records to acquire, and from which broker |
//! | `leader`, `session`, `locks` | What to send one broker next, its share session, and the records that it has locked |
//! | `membership` | The subscription and the assignment |
//! | `state`, `shared` | All of those together, and the mutex |
//! | `fetch`, `decode`, `heartbeat`, `window` | The tasks |

mod ack;
mod acquisition;
mod config;
mod consumer;
mod decode;
mod demand;
mod fetch;
mod heartbeat;
mod leader;
mod locks;
mod membership;
mod records;
mod session;
mod shared;
mod state;
mod turns;
mod window;

pub(crate) use self::acquisition::Acquisition;
pub use self::{
    ack::{Confirmation, ShareAck},
    config::ShareConsumerConfig,
    consumer::ShareConsumer,
    records::ShareRecords,
};

/// A partition, as the requests of share groups name it.
type PartitionId = (ottla_protocol::TopicId, i32);
