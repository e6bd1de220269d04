//! The topics that are read from end to end, and the ways of reading them.

use ottla_interop::Codec;

use crate::client::Client;

const KEY_SIZE: usize = 12;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// Its name on the command line.
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    /// At scale 1: enough that starting up costs little, and few enough that a whole run takes minutes.
    pub(crate) records: u64,
    pub(crate) value_size: usize,
    pub(crate) codec: Codec,
    pub(crate) partitions: i32,
    pub(crate) batch_size: u32,
    pub(crate) keys: u64,
    pub(crate) tls: bool,
}

pub(crate) const PLAIN: Shape = Shape {
    name: "100b",
    title: "100 B",
    records: 4_000_000,
    value_size: 100,
    codec: Codec::None,
    partitions: 16,
    batch_size: 64 << 10,
    keys: 100_000_000,
    tls: false,
};
const LZ4: Shape =
    Shape { name: "100b-lz4", title: "100 B lz4", records: 3_000_000, codec: Codec::Lz4, ..PLAIN };
const ZSTD: Shape = Shape {
    name: "100b-zstd",
    title: "100 B zstd",
    records: 2_000_000,
    codec: Codec::Zstd,
    ..PLAIN
};
const GZIP: Shape = Shape {
    name: "100b-gzip",
    title: "100 B gzip",
    records: 1_000_000,
    codec: Codec::Gzip,
    ..PLAIN
};
const LARGE: Shape =
    Shape { name: "1k", title: "1 KiB", records: 800_000, value_size: 1024, ..PLAIN };
pub(crate) const WIDE: Shape = Shape {
    name: "1000p",
    title: "100 B lz4, 1,000 partitions",
    records: 2_000_000,
    partitions: 1000,
    ..LZ4
};

/// The workload that Confluent's parallel-consumer publishes.
pub(crate) const HANDLERS: Shape = Shape {
    name: "handlers",
    title: "One partition, 1,000 keys, 0 to 5 ms a record, 16 at a time, by key",
    records: 10_000,
    partitions: 1,
    keys: 1000,
    ..PLAIN
};

const FAR: Shape = Shape {
    name: "10k-1p",
    title: "1 partition",
    records: 12_000,
    value_size: 10_000,
    partitions: 1,
    ..PLAIN
};
/// What is read across a delayed link.
pub(crate) const DISTANT: [Shape; 3] = [
    FAR,
    Shape { name: "10k-4p", title: "4 partitions", records: 30_000, partitions: 4, ..FAR },
    Shape { name: "10k-12p", title: "12 partitions", records: 60_000, partitions: 12, ..FAR },
];
/// More than any client prefetches. A slow reader gets only through its start.
pub(crate) const BACKLOG: Shape =
    Shape { name: "backlog", title: "1 KiB", records: 256_000, partitions: 64, ..LARGE };
/// More than a narrow link carries within the default `request.timeout.ms`.
pub(crate) const NARROW: Shape = Shape { name: "narrow", records: 19_200, ..BACKLOG };
pub(crate) const PAUSED: Shape = Shape {
    name: "pause",
    title: "`pause` on each partition that `poll` returns; 64 zstd batches of 8 MB",
    records: 64 * 7700,
    codec: Codec::Zstd,
    batch_size: 9_000_000,
    ..BACKLOG
};
pub(crate) const HUGE: Shape = Shape {
    name: "huge",
    title: "One zstd batch of 200 MB",
    records: 192_000,
    partitions: 1,
    batch_size: 220_000_000,
    ..PAUSED
};

/// In the order that they run. 10,000 partitions burden the broker from then on, so they come last.
pub(crate) const SHAPES: [Shape; 11] = [
    PLAIN,
    LZ4,
    ZSTD,
    Shape {
        name: "100b-snappy",
        title: "100 B snappy",
        records: 2_000_000,
        codec: Codec::Snappy,
        ..PLAIN
    },
    GZIP,
    LARGE,
    Shape { name: "1k-lz4", title: "1 KiB lz4", records: 500_000, codec: Codec::Lz4, ..LARGE },
    Shape { name: "tls", title: "100 B over TLS", tls: true, ..PLAIN },
    Shape {
        name: "single",
        title: "100 B, batches of one",
        records: 300_000,
        batch_size: 0,
        ..PLAIN
    },
    WIDE,
    Shape { name: "10000p", title: "100 B lz4, 10,000 partitions", partitions: 10_000, ..WIDE },
];

/// What is read from recorded responses.
pub(crate) const REPLAYED: [Shape; 3] = [LZ4, ZSTD, GZIP];
/// The ways to read those: a name for the results, and the value of `decode.tasks`.
pub(crate) const DECODERS: [(&str, usize); 2] = [("replay", 0), ("replay-ahead", 2)];

/// ottla's other ways to read: the name of the shape, that of the variant, and a title.
pub(crate) const CALLS: [(&str, &str, &str); 10] = [
    (PLAIN.name, "multi-thread", "`poll`"),
    (PLAIN.name, "recv", "`recv`"),
    (PLAIN.name, "tracked", "`poll_tracked`, all acked"),
    (PLAIN.name, "stream", "`stream`, all acked"),
    (PLAIN.name, "processor", "`Processor` by key, empty handler, all keys distinct"),
    (PLAIN.name, "processor-alone", "The same on a current-thread runtime"),
    (PLAIN.name, "batches", "`BatchProcessor`, empty handler"),
    (PLAIN.name, "partitions", "`run_partitions`, empty tasks"),
    (WIDE.name, "tracked", "`poll_tracked`, lz4 on 1,000 partitions"),
    (WIDE.name, "processor", "`Processor`, lz4 on 1,000 partitions"),
];

impl Shape {
    /// The keys and values of so many records.
    pub(crate) fn megabytes(&self, records: u64) -> f64 {
        records as f64 * (KEY_SIZE + self.value_size) as f64 / 1e6
    }

    /// The variants in which `client` reads it.
    pub(crate) fn variants(&self, client: Client) -> Vec<&'static str> {
        match client {
            Client::Floor if self.tls => vec![],
            Client::Ottla => {
                let calls = CALLS[1..].iter().filter(|(name, ..)| *name == self.name);
                ["plain", "multi-thread"].into_iter().chain(calls.map(|call| call.1)).collect()
            }
            Client::Kacrab if self.name == PLAIN.name => vec!["plain", "multi-thread"],
            _ => vec!["plain"],
        }
    }
}
