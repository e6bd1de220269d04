//! The logins that need a cargo feature, on further listeners of the same broker.
//!
//! The Kerberos library and the AWS SDK read the environment, so the consumer is the `reader`
//! program, which gets an environment of its own.

mod aws;
mod kerberos;
mod keycloak;
mod oidc;

use std::path::Path;
use std::process::Command;

use futures_util::future::try_join_all;
use ottla_interop::KafkaBuilder;
use serde::Deserialize;

use super::*;

/// What issues credentials.
pub(super) struct Issuers {
    provider: oidc::IdentityProvider,
    kdc: kerberos::Kdc,
}

impl Issuers {
    /// Starts them, and gives the broker a listener for each.
    pub(super) async fn start(broker: KafkaBuilder, files: &Path) -> Result<(KafkaBuilder, Self)> {
        let provider = oidc::IdentityProvider::start(files).await?;
        let kdc = kerberos::Kdc::start(files).await?;
        let broker = oidc::listener(broker, &provider.url("/keys"), "test-provider");
        Ok((aws::listener(kdc.listener(broker, files)), Self { provider, kdc }))
    }
}

/// A listener whose logins last for `SESSION`. Each mechanism comes with its login line.
fn brief_listener(mut broker: KafkaBuilder, name: &str, logins: &[(&str, &str)]) -> KafkaBuilder {
    let prefix = format!("listener.name.{}", name.to_lowercase());
    for (mechanism, line) in logins {
        let prefix = format!("{prefix}.{}", mechanism.to_lowercase());
        broker = broker
            .property(&format!("{prefix}.sasl.jaas.config"), line)
            .property(&format!("{prefix}.connections.max.reauth.ms"), SESSION.as_millis());
    }
    let mechanisms: Vec<_> = logins.iter().map(|&(mechanism, _)| mechanism).collect();
    broker
        .listener(Listener::new(name, "SASL_PLAINTEXT").by_name())
        .property(&format!("{prefix}.sasl.enabled.mechanisms"), mechanisms.join(","))
}

/// Empties a program's environment, and keeps any AWS SDK in it from asking a metadata address.
fn isolate(command: &mut Command) {
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", "AKIADUMMY"),
        ("AWS_SECRET_ACCESS_KEY", "AKIADUMMY-secret"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]);
}

/// A consumer in a process of its own.
struct Reader {
    command: Command,
    file: String,
}

#[derive(Debug, Deserialize)]
struct Report {
    records: i64,
    rebalances: u64,
    /// Those opened after the first commit.
    later_connections: u64,
}

impl Reader {
    fn new(file: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reader"));
        isolate(&mut command);
        Self { command, file: file.to_owned() }
    }

    fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// The report, or what the reader failed with.
    async fn run(mut self, topic: &str, time: Duration) -> Result<Result<Report, String>> {
        self.command.args([&self.file, &unique("login"), topic, &time.as_secs().to_string()]);
        let output = tokio::task::spawn_blocking(move || self.command.output()).await??;
        Ok(match output.status.success() {
            true => Ok(serde_json::from_slice(&output.stdout)?),
            false => Err(format!("{}\n{}", String::from_utf8(output.stderr)?, self.file)),
        })
    }

    async fn must_be_refused(self, secured: &Secured, words: &[&str]) -> Result<()> {
        let file = self.file.clone();
        let Err(failure) = self.run(&secured.topic, Duration::ZERO).await? else {
            bail!("got records with {file}")
        };
        let error = failure.strip_suffix(&file).unwrap_or_default();
        println!("{}", error.lines().next().unwrap_or_default());
        ensure!(words.iter().all(|word| error.contains(word)), "{words:?} are not all in: {error}");
        ensure!(!error.contains("-secret"), "a secret shows in: {error}");
        Ok(())
    }
}

/// Has each read under traffic for `time`, which must take no second rebalance.
async fn read_together(kafka: &Kafka, readers: Vec<Reader>, time: Duration) -> Result<Vec<Report>> {
    let topic = kafka.topic("logins", 1).await?;
    let traffic = kafka.traffic(&topic, 20).await?;
    let outcomes = try_join_all(readers.into_iter().map(|reader| reader.run(&topic, time))).await?;
    traffic.stop().await?;
    let reports =
        outcomes.into_iter().collect::<Result<Vec<_>, _>>().map_err(anyhow::Error::msg)?;
    ensure!(reports.iter().all(|each| each.records > 0 && each.rebalances == 1), "{reports:?}");
    Ok(reports)
}

/// The broker closes a connection at its first request after a session's end, so a reader that did not
/// renew would open several in each session. One that renews can still lose the odd one: a session
/// this short ends 100 ms after its renewal is due, and a busy broker may be that late with a request.
async fn renew_in_place(kafka: &Kafka, readers: Vec<Reader>, time: Duration) -> Result<()> {
    let reports = read_together(kafka, readers, time).await?;
    let sessions = time.as_secs() / SESSION.as_secs();
    ensure!(reports.iter().all(|report| report.later_connections < sessions), "{reports:?}");
    Ok(())
}

fn connecting(files: &[String]) -> Vec<(String, bool)> {
    files.iter().map(|file| (file.clone(), true)).collect()
}
