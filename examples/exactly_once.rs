//! Turns orders into invoices, exactly once, though the service fails halfway and is started again.
//!
//! It needs no Kafka: without `--bootstrap-server` it runs on a cluster inside this process.

use anyhow::{Result, ensure};
use clap::Parser;
use ottla_consumer::{
    BoxError, ConsumerConfig, Pipeline, Record,
    producer::{Message, ProducerConfig, Transaction},
};
use ottla_testkit::Cluster;

/// Writes an invoice to `invoices` for each record of `orders`.
#[derive(Parser)]
#[command(name = "exactly_once")]
struct Args {
    /// Run on these brokers until Ctrl-C. Both topics must exist
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// A name that no other running instance has, and that this one keeps over restarts
    #[arg(long, default_value = "invoicing-1")]
    instance: String,
}

async fn connect(servers: &str, instance: &str) -> Result<Pipeline> {
    let input = ConsumerConfig::new(servers).group_id("invoicing");
    let output = ProducerConfig::new(servers).transactional_id(instance);
    let pipeline = Pipeline::connect(input, output).await?;
    pipeline.consumer().subscribe(["orders"])?;
    Ok(pipeline)
}

async fn invoice(order: Record<'_>, transaction: &Transaction) -> Result<(), BoxError> {
    let text = String::from_utf8_lossy(order.value().unwrap_or_default());
    let invoice = Message::to("invoices").key(order.key()).value(format!("invoice for {text}"));
    transaction.send(invoice).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let Some(servers) = &args.bootstrap_server else { return demonstrate(&args.instance).await };
    let pipeline = connect(servers, &args.instance).await?;
    Ok(pipeline.run(tokio::signal::ctrl_c(), invoice).await?)
}

async fn demonstrate(instance: &str) -> Result<()> {
    const ORDERS: i64 = 100;
    let cluster = Cluster::builder().listen()?;
    cluster.create_topic("orders", 1);
    cluster.create_topic("invoices", 1);
    cluster.partition("orders", 0).append((0..ORDERS).map(|number| format!("order {number}")));
    let (servers, group) = (cluster.bootstrap_servers(), cluster.group("invoicing"));
    let invoices = cluster.partition("invoices", 0);

    let failing = async |order: Record<'_>, transaction: &Transaction| {
        if order.offset() == 60 {
            transaction.send(Message::to("invoices").value("half an invoice")).await?.await?;
            return Err("out of paper".into());
        }
        invoice(order, transaction).await
    };
    let outcome =
        connect(&servers, instance).await?.run(std::future::pending::<()>(), failing).await;
    if let Err(error) = outcome {
        println!("The first run stopped: {error}");
    }

    let finished = cluster.wait_until(|| group.committed("orders", 0) == Some(ORDERS));
    connect(&servers, instance).await?.run(finished, invoice).await?;
    let (written, visible) = (invoices.all_records().len(), invoices.records().len());
    println!(
        "After the second, {written} records are in the log, and readers see {visible} invoices."
    );
    ensure!(visible == ORDERS as usize, "each order should have one invoice");
    Ok(())
}
