//! `ottla doctor`.

mod access;
mod reach;
mod step;

use std::time::Duration;

use anyhow::Result;
use ottla_admin::ClientConfig;
use ottla_client::metadata::Broker;

use self::{reach::Prober, step::Step};
use crate::{cluster::ClusterArgs, position::parse_duration, program::Status, terminal::Output};

/// Try a configuration step by step, and say which step fails and what to change
///
/// The steps are the settings; for each bootstrap address its name, the connection, TLS and the
/// login; each broker that the cluster advertises; and access to the given topics and groups. It
/// joins nothing and writes nothing.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also try whether this topic can be read. May be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Also try whether this group can be joined. May be repeated
    #[arg(short, long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// How long each step may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(args: &Args, cluster: &ClusterArgs) -> Result<Status> {
    let mut status = Status::Done;
    let mut show = |step: Step| {
        if !step.is_ok() {
            status = Status::Failed;
        }
        step.print(args.output)
    };
    examine(args, cluster, &mut show).await?;
    Ok(status)
}

async fn examine(
    args: &Args,
    cluster: &ClusterArgs,
    show: &mut impl FnMut(Step) -> Result<()>,
) -> Result<()> {
    let prober = cluster.admin_config().and_then(|config| {
        let config = ClientConfig::from(&config);
        let config = config.connection_setup_timeout(args.timeout).request_timeout(args.timeout);
        Ok(Prober::new(config.settle()?)?)
    });
    let prober = match prober {
        Ok(prober) => prober,
        Err(error) => {
            let advice = "correct it in the file, in -X or in its KAFKA_ variable";
            return show(Step::failed("settings", "", error, advice));
        }
    };
    show(Step::passed("settings", "", prober.summary()))?;

    let mut metadata = None;
    for address in prober.bootstrap_servers() {
        let (steps, reached) = prober.reach(address).await;
        steps.into_iter().try_for_each(&mut *show)?;
        metadata = metadata.or(reached.map(|reached| reached.metadata));
    }
    let Some(mut metadata) = metadata else { return Ok(()) };

    let mut brokers = Vec::new();
    metadata.brokers.sort_by_key(|broker| broker.node_id);
    for broker in metadata.brokers {
        let Some(Broker { address, .. }) = Broker::from_wire(broker.host, broker.port, None) else {
            let problem = format!("it advertises port {}", broker.port);
            show(Step::failed(
                "broker",
                broker.node_id,
                problem,
                "correct `advertised.listeners`",
            ))?;
            continue;
        };
        let (mut steps, reached) = prober.reach(&address).await;
        let subject = format!("{} at {address}", broker.node_id);
        show(match steps.pop().filter(|last| !last.is_ok()) {
            Some(failed) => failed.of_advertised_broker(subject),
            None => Step::passed("broker", subject, "reached"),
        })?;
        brokers.extend(reached);
    }

    for topic in &args.topics {
        show(access::topic(&mut brokers, topic).await)?;
    }
    for group in &args.groups {
        show(access::group(&mut brokers, group, args.timeout).await)?;
    }
    Ok(())
}
