//! The command line as a whole.

use anyhow::Result;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::{
    cluster::ClusterArgs,
    consume, doctor, groups, lag, produce,
    program::{self, Status},
    reset,
    stop::Stop,
    terminal, topics,
};

const AFTER_HELP: &str = "\
Why is a group behind?
  ottla groups -b HOST:PORT                 find its name
  ottla lag GROUP -b HOST:PORT              which partitions, by how much, and what holds them back
  ottla lag GROUP --watch -b HOST:PORT      whether it is stuck, or only slower than the producers
  ottla consume TOPIC -p 3 --from 42 -n 1   the record that it is stuck on
  ottla reset GROUP TOPIC -p 3 --to +1      skip that record, once the group is stopped

Settings come from KAFKA_* variables, such as KAFKA_BOOTSTRAP_SERVERS, then from -c, -X and -b.
The later wins. If a command cannot connect, `ottla doctor` says why.

Exit status: 0 done, 1 failed, 2 bad usage, 3 lag above --max, 130 interrupted.";

/// Reads and writes Kafka topics, shows why a group is behind, and resets its offsets.
#[derive(Parser)]
#[command(name = "ottla", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also log connections and ignored settings. Twice, log more
    #[arg(short, long, action = ArgAction::Count, global = true, display_order = 900)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Consume(consume::Args),
    Produce(produce::Args),
    Topics(topics::Args),
    Groups(groups::Args),
    Lag(lag::Args),
    Reset(reset::Args),
    Doctor(doctor::Args),
    /// Print completions for a shell, as in `source <(ottla completions bash)`
    Completions {
        /// The shell
        shell: Shell,
    },
}

/// Runs `ottla`, and ends the process.
pub fn main() -> ! {
    let matches = command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let mut cluster = ClusterArgs::with_environment();
    for level in std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1)) {
        cluster.add(ClusterArgs::from_arg_matches(level).unwrap_or_else(|error| error.exit()));
    }
    program::run(cli.verbose, async |stop| run(cli.command, &cluster, stop).await)
}

/// The flags for the cluster are taken before and after each subcommand. They are not clap's global
/// flags, with which an `-X` after the subcommand would silently drop those before it.
fn command() -> clap::Command {
    fn with_cluster(command: clap::Command) -> clap::Command {
        ClusterArgs::augment_args(command.mut_subcommands(with_cluster))
    }
    with_cluster(Cli::command())
}

async fn run(command: Command, cluster: &ClusterArgs, stop: &mut Stop) -> Result<Status> {
    match command {
        Command::Consume(args) => consume::run(&args, cluster, stop).await,
        Command::Produce(args) => produce::run(&args, cluster, stop).await,
        Command::Topics(args) => stop.cuts_short(topics::run(args, cluster)).await,
        Command::Groups(args) => stop.cuts_short(groups::run(args, cluster)).await,
        Command::Lag(args) => lag::run(&args, cluster, stop).await,
        Command::Reset(args) => stop.cuts_short(reset::run(&args, cluster)).await,
        Command::Doctor(args) => stop.cuts_short(doctor::run(&args, cluster)).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "ottla", &mut script);
            terminal::print(&String::from_utf8(script)?)?;
            Ok(Status::Done)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_clash() {
        super::command().debug_assert();
    }
}
