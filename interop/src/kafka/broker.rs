//! One broker, and the ways to hurt it.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Port;
use super::builder::PLAINTEXT;
use crate::process::{Process, Signal};
use crate::{Admin, Proxy, eventually, within};

/// One listener of one broker.
#[derive(Debug)]
pub(super) struct Endpoint {
    pub(super) name: String,
    pub(super) port: Port,
    /// Where a client bootstraps.
    pub(super) address: String,
    /// Where metadata then sends it.
    pub(super) advertised: String,
    pub(super) proxy: Option<Proxy>,
}

/// A broker of a [`Kafka`](crate::Kafka) cluster. It keeps its ports and data across restarts.
#[derive(Debug)]
pub struct Broker {
    id: i32,
    process: Mutex<Arc<Process>>,
    command: Mutex<Command>,
    endpoints: Vec<Endpoint>,
    admin: Admin,
}

impl Broker {
    pub(super) fn spawn(
        id: i32,
        endpoints: Vec<Endpoint>,
        mut command: Command,
        admin: Admin,
    ) -> Result<Self> {
        let process =
            Mutex::new(Arc::new(Process::spawn(&format!("broker {id}"), &mut command, drop)?));
        Ok(Self { id, process, command: Mutex::new(command), endpoints, admin })
    }

    pub(super) async fn ready(&self) -> Result<()> {
        let process = self.process();
        for endpoint in &self.endpoints {
            listening(&process, endpoint.port.address()).await?;
        }
        let joined = || async { Ok(self.admin.brokers().await?.contains(&self.id)) };
        eventually("the broker to join the cluster", joined)
            .await
            .with_context(|| process.last_words())
    }

    fn process(&self) -> Arc<Process> {
        self.process.lock().expect("no holder panics").clone()
    }

    fn endpoint(&self, listener: &str) -> &Endpoint {
        self.endpoints
            .iter()
            .find(|e| e.name == listener)
            .unwrap_or_else(|| panic!("no listener {listener}"))
    }

    /// Its node id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Its plain-text address.
    pub fn address(&self) -> &str {
        self.address_of(PLAINTEXT)
    }

    /// The address of one of its listeners.
    ///
    /// # Panics
    /// If there is no such listener.
    pub fn address_of(&self, listener: &str) -> &str {
        &self.endpoint(listener).address
    }

    /// The proxy in front of a listener.
    ///
    /// # Panics
    /// Unless the listener is [`proxied`](crate::Listener::proxied).
    pub fn proxy(&self, listener: &str) -> &Proxy {
        self.endpoint(listener)
            .proxy
            .as_ref()
            .unwrap_or_else(|| panic!("listener {listener} has no proxy"))
    }

    /// Its warnings and its group coordinator's messages since it last started.
    pub fn log(&self) -> String {
        self.process().stderr()
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(&self) -> Result<()> {
        self.end(Signal::KILL).await
    }

    /// Sends SIGTERM, on which it hands over its partitions, and waits for the end.
    pub async fn stop(&self) -> Result<()> {
        self.end(Signal::TERM).await
    }

    async fn end(&self, signal: Signal) -> Result<()> {
        let process = self.process();
        process.signal(signal)?;
        process.wait().await.map(drop)
    }

    /// Sends SIGSTOP: its connections stay open and go silent.
    pub fn freeze(&self) -> Result<()> {
        self.process().signal(Signal::STOP)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.process().signal(Signal::CONT)
    }

    /// Starts it again after [`kill`](Self::kill) or [`stop`](Self::stop), and waits until it serves.
    pub async fn start(&self) -> Result<()> {
        ensure!(self.process().status()?.is_some(), "broker {} is still running", self.id);
        let name = format!("broker {}", self.id);
        let process =
            Process::spawn(&name, &mut self.command.lock().expect("no holder panics"), drop)?;
        *self.process.lock().expect("no holder panics") = Arc::new(process);
        self.ready().await
    }

    /// [`stop`](Self::stop), then [`start`](Self::start).
    pub async fn restart(&self) -> Result<()> {
        self.stop().await?;
        self.start().await
    }
}

/// Waits until `process` accepts connections, and fails at once if it ends instead.
pub(super) async fn listening(process: &Process, address: SocketAddr) -> Result<()> {
    let connected = async {
        while tokio::net::TcpStream::connect(address).await.is_err() {
            process.ensure_alive()?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    within(&format!("{address} to listen"), connected)
        .await
        .with_context(|| process.last_words())?
}
