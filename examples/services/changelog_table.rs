//! Keeps the latest value of each key of a compacted topic in memory, and serves it over HTTP.
//!
//! Members share the partitions, and each rebuilds a partition from its start when it is given it.
//!
//! | Path | Answer |
//! |---|---|
//! | `/tables/{partition}/{key}` | The value, 404 if there is none, or 503 if this member does not serve the partition |
//! | `/live`, `/ready` | 200, or 503 and the reason |
//! | `/metrics` | Figures in Prometheus' text format |

mod service;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::{Arc, RwLock},
};

use anyhow::{Result, anyhow};
use clap::Parser;
use ottla_consumer::{BoxError, ConsumerHandle, PartitionBatch, PartitionStream};
use tiny_http::{Response, Server};

/// Serves a compacted topic as a table until Ctrl-C or SIGTERM.
#[derive(Parser)]
#[command(name = "changelog_table")]
struct Args {
    #[command(flatten)]
    kafka: service::Kafka,
    /// Where to serve HTTP
    #[arg(short, long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
}

type Table = HashMap<Vec<u8>, Vec<u8>>;

#[derive(Clone)]
struct App {
    consumer: ConsumerHandle,
    /// The partitions that have caught up.
    tables: Arc<RwLock<BTreeMap<i32, Table>>>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let server = Server::http(args.listen).map_err(|it| anyhow!("{}: {it}", args.listen))?;
    let (consumer, shutdown) = service::start(args.kafka).await?;
    let app = App { consumer: consumer.handle(), tables: Arc::default() };

    println!("listening on {}", server.server_addr());
    let served = app.clone();
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let (status, body) = served.answer(request.url());
            // A client that has hung up needs no answer.
            let _ = request.respond(Response::from_data(body).with_status_code(status));
        }
    });

    Ok(consumer.run_partitions(shutdown, |partition| follow(app.clone(), partition)).await?)
}

async fn follow(app: App, mut partition: PartitionStream) -> Result<(), BoxError> {
    let (number, mut table) = (partition.topic_partition().partition(), Table::new());
    partition.seek_to_beginning()?;
    while let Some(batch) = partition.next_until_caught_up().await {
        apply(&mut table, batch);
    }
    if partition.is_caught_up() {
        app.tables.write().unwrap().insert(number, table);
    }
    while let Some(batch) = partition.next().await {
        apply(app.tables.write().unwrap().entry(number).or_default(), batch);
    }
    app.tables.write().unwrap().remove(&number);
    Ok(())
}

fn apply(table: &mut Table, batch: PartitionBatch) {
    for record in &batch {
        let key = record.key().unwrap_or_default();
        match record.value() {
            Some(value) => table.insert(key.to_vec(), value.to_vec()),
            None => table.remove(key),
        };
    }
    batch.done();
}

impl App {
    fn answer(&self, path: &str) -> (u16, Vec<u8>) {
        let probe = |failure: Option<String>| failure.map_or((200, vec![]), |it| (503, it.into()));
        match path.splitn(4, '/').collect::<Vec<_>>()[..] {
            ["", "tables", partition, key] => self.look_up(partition, key),
            ["", "live"] => {
                let health = self.consumer.health();
                probe((!health.is_live()).then(|| health.to_string()))
            }
            ["", "ready"] => probe(self.why_not_ready()),
            ["", "metrics"] => (200, self.metrics().into()),
            _ => (404, vec![]),
        }
    }

    fn look_up(&self, partition: &str, key: &str) -> (u16, Vec<u8>) {
        let tables = self.tables.read().unwrap();
        match partition.parse().ok().and_then(|number| tables.get(&number)) {
            Some(table) => table.get(key.as_bytes()).map_or((404, vec![]), |it| (200, it.clone())),
            None => (503, "this member does not serve that partition".into()),
        }
    }

    fn why_not_ready(&self) -> Option<String> {
        let health = self.consumer.health();
        if !health.is_ready() {
            return Some(health.to_string());
        }
        let (mut rebuilding, tables) = (self.consumer.assignment(), self.tables.read().unwrap());
        rebuilding.retain(|partition| !tables.contains_key(&partition.partition()));
        (!rebuilding.is_empty()).then(|| format!("rebuilding {rebuilding}"))
    }

    fn metrics(&self) -> String {
        let stats = self.consumer.stats();
        let mut text = format!("# TYPE records_total counter\nrecords_total {}\n", stats.records);
        text += "# TYPE lag gauge\n";
        for (name, partition) in &stats.partitions {
            // A lag that is not known is left out, since zero would mean caught up.
            if let Some(lag) = partition.lag() {
                text += &format!("lag{{partition=\"{}\"}} {lag}\n", name.partition());
            }
        }
        text += "# TYPE table_keys gauge\n";
        for (number, table) in self.tables.read().unwrap().iter() {
            text += &format!("table_keys{{partition=\"{number}\"}} {}\n", table.len());
        }
        text
    }
}
