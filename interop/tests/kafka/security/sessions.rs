//! Connections that the broker would end, or does.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::Context;
use ottla_interop::eventually;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::*;

#[derive(Clone, Copy, Debug)]
struct Life {
    opened: Instant,
    last_request: Instant,
    /// By either side: the consumer may act on TLS's closing alert before the socket is closed.
    closed: Option<Instant>,
}

/// Watches a consumer's connections from outside.
#[derive(Clone, Default)]
struct Tap(Arc<Mutex<Vec<Life>>>);

impl Tap {
    fn watch(&self, config: ConsumerConfig) -> ConsumerConfig {
        let tap = self.clone();
        config.connector(move |host, port| tap.clone().open(host, port))
    }

    fn lives(&self) -> Vec<Life> {
        self.0.lock().unwrap().clone()
    }

    async fn open(self, host: String, port: u16) -> io::Result<tokio::io::DuplexStream> {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let (near, far) = tokio::io::duplex(1 << 16);
        let ((mut from_broker, mut to_broker), (mut from_client, mut to_client)) =
            (socket.into_split(), tokio::io::split(far));
        let (mut lives, now) = (self.0.lock().unwrap(), Instant::now());
        let index = lives.len();
        lives.push(Life { opened: now, last_request: now, closed: None });
        let lives = Arc::clone(&self.0);
        tokio::spawn(async move {
            let requests = async {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
                    lives.lock().unwrap()[index].last_request = Instant::now();
                    // A failure shows as the end of the responses.
                    let _ = to_broker.write_all(&buffer[..length]).await;
                }
            };
            tokio::select! {
                biased;
                () = requests => {}
                _ = tokio::io::copy(&mut from_broker, &mut to_client) => {}
            }
            lives.lock().unwrap()[index].closed = Some(Instant::now());
        });
        Ok(near)
    }
}

/// Reads under traffic until one connection has been in use for five sessions. The broker closes
/// a connection at its first request after a session's end, so that takes renewals.
async fn outlasts_its_sessions(secured: &Secured, config: ConsumerConfig) -> Result<()> {
    let (topic, tap) = (secured.kafka.topic("renewed", 1).await?, Tap::default());
    let traffic = secured.kafka.traffic(&topic, 200).await?;
    let (admin, group) = (secured.kafka.admin(), config.get("group.id").unwrap_or_default());
    let mut consumer = Consumer::connect(tap.watch(config)).await?;
    consumer.subscribe([&topic])?;

    let mut next = 0;
    let read = async {
        while tap.lives().iter().all(|life| life.last_request - life.opened < 5 * SESSION) {
            for record in &consumer.poll().await? {
                assert_eq!(record.offset(), next);
                next += 1;
            }
            consumer.commit().await?;
        }
        anyhow::Ok(())
    };
    within("five sessions", read).await??;
    assert_eq!(consumer.stats().rebalances, 1);
    assert_eq!(admin.committed_offsets(&group, &topic).await?, [(0, next)].into());
    consumer.close().await?;
    traffic.stop().await?;
    Ok(())
}

#[tokio::test]
async fn logins_are_renewed_under_traffic() -> Result<()> {
    let secured = secured().await?;
    let issued = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&issued);
    // Here it is the token's expiry that ends the session.
    let oauth = secured.config("BRIEF", &login("OAUTHBEARER"))?.token_provider(move || {
        counter.fetch_add(1, Relaxed);
        async { Ok(token(SystemTime::now() + 2 * SESSION)?) }
    });
    tokio::try_join!(
        outlasts_its_sessions(secured, secured.config("BRIEF", &login("PLAIN"))?),
        outlasts_its_sessions(secured, secured.config("BRIEF", &login("SCRAM-SHA-512"))?),
        outlasts_its_sessions(secured, oauth),
    )?;
    assert!(issued.load(Relaxed) >= 3);
    Ok(())
}

#[tokio::test]
async fn connections_that_the_broker_closed_while_idle_are_replaced() -> Result<()> {
    let (secured, tap) = (secured().await?, Tap::default());
    let consumer = Consumer::connect(tap.watch(secured.config("LOGIN", &login("PLAIN"))?)).await?;
    let partitions = consumer.partitions_for(&secured.topic).await?;
    let ask = async || {
        anyhow::Ok((
            consumer.end_offsets(&partitions).await?,
            consumer.committed(&partitions).await?,
        ))
    };
    let before = ask().await?;

    // The consumer's own limit on idle time is far longer than this test may take.
    let all_closed = || async { Ok(tap.lives().iter().all(|life| life.closed.is_some())) };
    eventually("the broker to close the idle connections", all_closed)
        .await
        .with_context(|| format!("{:?}", tap.lives()))?;
    let lives = tap.lives();
    let idled = |life: &Life| life.closed >= Some(life.last_request + IDLE / 2);
    assert!(lives.iter().any(idled), "{lives:?}");
    assert_eq!(ask().await?, before);
    Ok(consumer.close().await?)
}
