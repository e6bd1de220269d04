//! Servers and networks that are not a plain, current Kafka.

use std::io;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::{Bytes, BytesMut};
use ottla_client::coordinator::{Coordinator, CoordinatorKey};
use ottla_client::metadata::{MetadataCache, MetadataStore};
use ottla_consumer::{
    ClientConfig, Consumer, ConsumerConfig, Error, GroupProtocol, OAuthToken, OffsetReset,
    SaslMechanism, SecurityProtocol, TopicPartition,
};
use ottla_interop::process::Process;
use ottla_interop::*;
use ottla_protocol::{ApiKey, TopicId, frame, messages::ApiVersionsRequest};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::support::*;

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame.into())
}

/// A proxy that reads each request and its response.
#[derive(Clone, Default)]
struct Gateway {
    /// The highest version to offer of each API.
    caps: &'static [(ApiKey, i16)],
    /// The API and version of each request.
    seen: Arc<Mutex<Vec<(i16, i16)>>>,
    /// Raising it makes the connections that are open swallow all that they are sent.
    forgettings: Arc<AtomicU32>,
}

impl Gateway {
    fn before(&self, config: ConsumerConfig) -> ConsumerConfig {
        let gateway = self.clone();
        config.connector(move |host, port| {
            let gateway = gateway.clone();
            async move {
                let (near, far) = tokio::io::duplex(1 << 16);
                tokio::spawn(gateway.relay(far, TcpStream::connect((host, port)).await?));
                Ok(near)
            }
        })
    }

    async fn relay(self, mut client: DuplexStream, mut broker: TcpStream) -> Result<()> {
        let born = self.forgettings.load(Relaxed);
        broker.set_nodelay(true)?;
        loop {
            let request = read_frame(&mut client).await?;
            if self.forgettings.load(Relaxed) != born {
                continue;
            }
            let (header, _) = frame::decode_request_header(&request)?;
            let (key, version) = (header.api_key, header.api_version);
            self.seen.lock().unwrap().push((key, version));
            broker
                .write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat())
                .await?;
            let response = read_frame(&mut broker).await?;
            let mut out = BytesMut::new();
            if key == ApiKey::ApiVersions.code() {
                let mut offer = frame::decode_response::<ApiVersionsRequest>(&response, version)?;
                for api in &mut offer.api_keys {
                    let cap = self.caps.iter().find(|(key, _)| key.code() == api.api_key);
                    api.max_version = cap.map_or(api.max_version, |&(_, cap)| cap);
                }
                let id = header.correlation_id;
                frame::encode_response::<ApiVersionsRequest>(&offer, version, id, &mut out)?;
            } else {
                out.extend_from_slice(&(response.len() as u32).to_be_bytes());
                out.extend_from_slice(&response);
            }
            client.write_all(&out).await?;
        }
    }
}

#[tokio::test]
async fn a_group_reads_and_commits_in_the_versions_of_event_hubs() -> Result<()> {
    const CAPS: &[(ApiKey, i16)] = &[
        (ApiKey::Fetch, 6),
        (ApiKey::Metadata, 5),
        (ApiKey::OffsetCommit, 8),
        (ApiKey::OffsetFetch, 8),
    ];
    let (kafka, group) = (Kafka::shared().await?, unique("hubs"));
    let topic = filled(kafka, "hubs", 3, 3000).await?;
    let gateway = Gateway { caps: CAPS, ..Gateway::default() };
    let mut consumer = subscribed(gateway.before(config(kafka, &group)), &topic).await?;
    let (ends, mut digest) = (kafka.admin().end_offsets(&topic).await?, Digest::default());
    read_to(&mut consumer, &mut digest, &topic, &ends).await?;
    consumer.commit().await?;
    consumer.close().await?;

    digest.ensure_same_as(&kafka.digest(&topic, Isolation::ReadCommitted).await?)?;
    assert_eq!(kafka.admin().committed_offsets(&group, &topic).await?, ends);
    let seen = gateway.seen.lock().unwrap();
    for &(api, cap) in CAPS {
        ensure!(seen.contains(&(api.code(), cap)), "{api} {cap} is not in {seen:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_idle_connection_that_was_dropped_in_silence_costs_no_request_timeout() -> Result<()> {
    let (kafka, gateway) = (Kafka::shared().await?, Gateway::default());
    let topic = kafka.topic("idle", 1).await?;
    let patience = Duration::from_secs(600);
    let config =
        ConsumerConfig::new(kafka.address()).request_timeout(patience).api_timeout(patience);
    let consumer = Consumer::connect(gateway.before(config)).await?;
    let partition = TopicPartition::new(&*topic, 0);
    consumer.end_offsets([&partition]).await?;

    gateway.forgettings.fetch_add(1, Relaxed);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(240)).await;
    tokio::time::resume();
    let offsets = within("the offsets", consumer.end_offsets([&partition])).await??;
    assert_eq!(offsets[&partition], 0);
    Ok(())
}

#[tokio::test]
async fn committed_offsets_are_asked_for_by_topic_id() -> Result<()> {
    let (kafka, group) = (Kafka::shared().await?, unique("ids"));
    let topic = filled(kafka, "ids", 1, 5).await?;
    let partition = TopicPartition::new(&*topic, 0);
    let consumer = Consumer::connect(config(kafka, &group).enable_auto_commit(false)).await?;
    consumer.assign([&partition])?;
    consumer.commit_offsets([(&partition, 3)]).await?;

    let (cache, _task) =
        MetadataCache::connect(ClientConfig::new(kafka.address()).settle()?).await?;
    let _interest = cache.follow(vec![topic.clone()]);
    cache.refresh().await?;
    let id =
        cache.with_metadata(|metadata| metadata.topic(&topic).map(|it| it.id())).context("id")?;
    let mut coordinator = Coordinator::new(&cache, CoordinatorKey::Group(group), "test");
    let mut ask = async |id| coordinator.committed_by_id([(&partition, id)]).await?.get(&partition);
    assert_eq!(ask(id).await.unwrap().map(|found| found.offset()), Some(3));
    let refusal = ask(TopicId::from_bytes([7; 16])).await.unwrap_err();
    ensure!(
        matches!(&refusal, ottla_client::Failure::Retriable(error) if error.to_string().contains("UNKNOWN_TOPIC_ID")),
        "{refusal:?}"
    );
    Ok(())
}

/// Starts a server that prints its address.
async fn serve(name: &str, mut command: Command) -> Result<(Process, String)> {
    let (line, mut lines) = tokio::sync::mpsc::unbounded_channel();
    let server = Process::spawn(name, &mut command, move |text| _ = line.send(text))?;
    let address = within(name, lines.recv()).await?.with_context(|| server.last_words())?;
    Ok((server, address))
}

#[tokio::test]
async fn a_group_reads_and_commits_on_kfake_under_both_protocols() -> Result<()> {
    let (_kfake, address) = serve("kfake", cache::go("kfake").await?).await?;
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let config = ConsumerConfig::new(&address)
            .group_id(protocol.to_string())
            .group_protocol(protocol)
            .auto_offset_reset(OffsetReset::Earliest);
        let (mut consumer, mut values) = (subscribed(config, "orders").await?, Vec::new());
        while values.len() < 300 {
            for record in &poll(&mut consumer).await? {
                values.push(str::from_utf8(record.value().context("value")?)?.parse::<u32>()?);
            }
        }
        values.sort();
        assert_eq!(values, Vec::from_iter(0..300));
        consumer.commit().await?;
        let committed = consumer.committed(consumer.assignment()).await?;
        assert_eq!(committed.values().map(|it| it.offset()).sum::<i64>(), 300);
        consumer.close().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_malformed_refusal_of_librdkafkas_mock_is_got_past() -> Result<()> {
    let mock = cache::python("../../tests/kafka/servers/mock.py").await?;
    let (_mock, address) = serve("librdkafka's mock", mock).await?;
    let mut consumer = Consumer::connect(ConsumerConfig::new(address)).await?;
    consumer.assign([(TopicPartition::new("orders", 0), 0)])?;
    let records = poll(&mut consumer).await?;
    assert_eq!(records.iter().next().and_then(|record| record.value()), Some(&b"paid"[..]));
    Ok(())
}

/// Both need a cluster of their own, and share one.
#[tokio::test]
async fn another_cluster_is_refused_and_another_principal_gets_a_new_connection() -> Result<()> {
    let module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
                  unsecuredLoginStringClaim_sub=\"broker\";";
    let other = Kafka::builder()
        .listener(Listener::new("TOKEN", "SASL_PLAINTEXT"))
        .property("listener.name.token.sasl.enabled.mechanisms", "OAUTHBEARER")
        .property("listener.name.token.oauthbearer.sasl.jaas.config", module)
        .property("listener.name.token.oauthbearer.connections.max.reauth.ms", 2000)
        .start()
        .await?;
    address_changes_hands(Kafka::shared().await?, &other).await?;
    principal_changes(&other).await
}

async fn address_changes_hands(ours: &Kafka, theirs: &Kafka) -> Result<()> {
    let topic = filled(ours, "moved", 1, 1).await?;
    let old = Proxy::start(ours.address().parse()?).await?;
    let (moved, targets) =
        (Arc::new(AtomicBool::new(false)), [old.address(), theirs.address().parse()?]);
    let is_moved = Arc::clone(&moved);
    let config = config(ours, &unique("moved"))
        .connector(move |_, _| TcpStream::connect(targets[usize::from(is_moved.load(Relaxed))]));
    let mut consumer = subscribed(config, &topic).await?;
    drop(poll(&mut consumer).await?);

    moved.store(true, Relaxed);
    old.disconnect();
    let error = within("the refusal", consumer.poll()).await?.err().context("it read on")?;
    let is_refusal = error.to_string().contains("metadata.cluster.check.enable");
    ensure!(is_refusal && matches!(error, Error::Protocol { .. }), "{error}");
    Ok(())
}

/// Each token names a new principal, as when a role's session is rotated. Kafka refuses it on a live
/// connection, and takes it on a new one.
async fn principal_changes(kafka: &Kafka) -> Result<()> {
    let (topic, issued) = (kafka.topic("rotated", 1).await?, Arc::new(AtomicU32::new(0)));
    let counter = Arc::clone(&issued);
    let config = config(kafka, &unique("rotated"))
        .bootstrap_servers(kafka.address_of("TOKEN"))
        .security_protocol(SecurityProtocol::SaslPlaintext)
        .sasl_mechanism(SaslMechanism::OAuthBearer)
        .token_provider(move || {
            let claims =
                format!(r#"{{"sub":"role-{}","exp":4000000000}}"#, counter.fetch_add(1, Relaxed));
            let [head, body] =
                [r#"{"alg":"none"}"#, &claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
            std::future::ready(Ok(OAuthToken::new(format!("{head}.{body}."))))
        });
    let _traffic = kafka.traffic(&topic, 20).await?;
    let mut consumer = subscribed(config, &topic).await?;
    drop(poll(&mut consumer).await?);
    let (start, before) = (Instant::now(), issued.load(Relaxed));
    while start.elapsed() < Duration::from_secs(6) || issued.load(Relaxed) < before + 6 {
        drop(poll(&mut consumer).await?);
    }
    Ok(consumer.close().await?)
}
