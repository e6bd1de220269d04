//! The flags that say how to reach the cluster, and the clients' settings that follow from them.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueHint;
use ottla_admin::{Admin, AdminConfig};
use ottla_consumer::{ConsumerConfig, ShareConsumerConfig};
use ottla_producer::ProducerConfig;

/// Somebody is waiting at a prompt, so this is shorter than the libraries' minute.
const API_TIMEOUT: Duration = Duration::from_secs(20);

// No doc comment: clap would make it the description of each command that has these flags.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterArgs {
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// A Java or librdkafka properties file. May be repeated
    #[arg(short = 'c', long = "config", value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// One setting of the client, which overrides the file. May be repeated
    #[arg(short = 'X', long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    #[arg(skip)]
    reads_environment: bool,
}

/// The kinds of configuration have the same methods, and no trait.
macro_rules! configure {
    ($($name:ident: $config:ty),*) => {$(
        /// Lays the environment, the files, `-X` and `-b` over a command's defaults.
        pub(crate) fn $name(&self, mut config: $config) -> Result<$config> {
            if self.reads_environment {
                config.set_from_env("KAFKA")?;
            }
            for file in &self.files {
                config.set_from_file(file)?;
            }
            config.set_all(self.pairs()?)?;
            if let Some(servers) = &self.bootstrap_server {
                return Ok(config.bootstrap_servers(servers));
            }
            ensure!(
                config.get("bootstrap.servers").is_some_and(|servers| !servers.is_empty()),
                "no broker is given: pass `-b HOST:PORT`, or set `bootstrap.servers`"
            );
            Ok(config)
        }
    )*};
}

impl ClusterArgs {
    pub(crate) fn with_environment() -> Self {
        Self { reads_environment: true, ..Self::default() }
    }

    pub(crate) fn of(bootstrap_server: Option<String>, file: Option<PathBuf>) -> Self {
        Self { bootstrap_server, files: Vec::from_iter(file), ..Self::default() }
    }

    /// Adds flags that came later on the command line.
    pub(crate) fn add(&mut self, later: Self) {
        self.bootstrap_server = later.bootstrap_server.or(self.bootstrap_server.take());
        self.files.extend(later.files);
        self.settings.extend(later.settings);
    }

    configure!(consumer: ConsumerConfig, share_consumer: ShareConsumerConfig, producer: ProducerConfig, admin: AdminConfig);

    pub(crate) fn admin_config(&self) -> Result<AdminConfig> {
        self.admin(AdminConfig::default().api_timeout(API_TIMEOUT))
    }

    pub(crate) async fn connect(&self) -> Result<Admin> {
        Ok(Admin::connect(self.admin_config()?).await?)
    }

    /// Whether `-X` gives this setting.
    pub(crate) fn sets(&self, key: &str) -> bool {
        self.pairs().is_ok_and(|pairs| pairs.iter().any(|(name, _)| name.trim() == key))
    }

    /// Checked here and not by clap, whose error would repeat what may be a password.
    fn pairs(&self) -> Result<Vec<(&str, &str)>> {
        let pairs: Vec<_> = self.settings.iter().filter_map(|pair| pair.split_once('=')).collect();
        ensure!(pairs.len() == self.settings.len(), "`--set` takes KEY=VALUE");
        Ok(pairs)
    }
}
