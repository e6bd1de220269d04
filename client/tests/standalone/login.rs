//! From a login to an offset.

use std::{io, sync::Arc};

use bytes::{Bytes, BytesMut};
use ottla_client::{
    ClientConfig, Error, Failure, SaslMechanism, SecurityProtocol,
    broker_links::BrokerLinks,
    coordinator::{Coordinator, CoordinatorKey},
    metadata::{MetadataCache, MetadataStore, RefreshTask},
    offset_requests::{LATEST, Query},
};
use ottla_protocol::{ApiKey, ErrorCode, Message, Request, TopicPartition, frame, messages::*};
use ottla_testkit::Cluster;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame.into())
}

/// Reads one request, which must be an `R`, and answers it.
async fn answer<R: Request>(
    client: &mut DuplexStream,
    reply: impl AsyncFnOnce(R, &Bytes, i16) -> R::Response,
) -> io::Result<()> {
    let raw = read_frame(client).await?;
    let (header, body) = frame::decode_request_header(&raw).unwrap();
    assert_eq!(header.api_key, R::KEY.code());
    let (version, mut out) = (header.api_version, BytesMut::new());
    let response = reply(<R as Message>::decode(&body, version).unwrap(), &raw, version).await;
    frame::encode_response::<R>(&response, version, header.correlation_id, &mut out).unwrap();
    client.write_all(&out).await
}

/// The testkit has no logins, so this stands before a broker and lets only `alice` through.
async fn demand_login(
    mut client: DuplexStream,
    mut broker: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    answer::<ApiVersionsRequest>(&mut client, async |_, raw, version| {
        broker.write_u32(raw.len() as u32).await.unwrap();
        broker.write_all(raw).await.unwrap();
        let reply = read_frame(&mut broker).await.unwrap();
        let mut reply = frame::decode_response::<ApiVersionsRequest>(&reply, version).unwrap();
        reply.api_keys.extend(
            [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].map(|key| ApiVersion {
                api_key: key.code(),
                max_version: 1,
                ..Default::default()
            }),
        );
        reply
    })
    .await?;
    answer::<SaslHandshakeRequest>(&mut client, async |_, _, _| Default::default()).await?;
    let mut error_code = ErrorCode::SASL_AUTHENTICATION_FAILED;
    answer::<SaslAuthenticateRequest>(&mut client, async |request, _, _| {
        if request.auth_bytes == "\0alice\0secret" {
            error_code = ErrorCode::NONE;
        }
        SaslAuthenticateResponse { error_code, ..Default::default() }
    })
    .await?;
    if error_code.is_ok() {
        tokio::io::copy_bidirectional(&mut client, &mut broker).await?;
    }
    Ok(())
}

async fn connect(
    cluster: &Cluster,
    password: &str,
) -> Result<(Arc<MetadataCache>, RefreshTask), Error> {
    let connector = cluster.connector();
    let config = ClientConfig::new(cluster.bootstrap_servers())
        .security_protocol(SecurityProtocol::SaslPlaintext)
        .sasl_mechanism(SaslMechanism::Plain)
        .sasl_username("alice")
        .sasl_password(password)
        .connector(move |host, port| {
            let connecting = connector(host, port);
            async move {
                let (near, far) = tokio::io::duplex(1 << 16);
                tokio::spawn(demand_login(far, connecting.await?));
                Ok(near)
            }
        });
    MetadataCache::connect(config.settle()?).await
}

#[tokio::test(start_paused = true)]
async fn it_logs_in_follows_a_coordinator_that_moves_and_reads_offsets() {
    let cluster = Cluster::builder().brokers(3).start();
    cluster.create_topic("orders", 1);
    cluster.partition("orders", 0).append(["a", "b", "c"]);
    let (group, name) = (cluster.group("billing"), TopicPartition::new("orders", 0));
    group.set_committed("orders", 0, 2);
    let (cache, _task) = connect(&cluster, "secret").await.unwrap();

    let mut coordinator = Coordinator::new(&cache, CoordinatorKey::Group("billing".into()), "test");
    let mut committed = async || {
        let found = coordinator.committed([&name]).await?.get(&name)?;
        Ok::<_, Failure>(found.unwrap().offset())
    };
    assert_eq!(committed().await.unwrap(), 2);
    let old = group.coordinator().unwrap();
    group.move_coordinator(
        cluster.brokers().iter().map(|it| it.id()).find(|&id| id != old).unwrap(),
    );
    assert!(matches!(committed().await, Err(Failure::Retriable(_))));
    assert_eq!(committed().await.unwrap(), 2);

    let _interest = cache.follow(vec!["orders".into()]);
    cache.refresh().await.unwrap();
    let (node, leader) = cache.with_metadata(|metadata| metadata.locate(&name)).unwrap();
    let query = Query { name: name.clone(), leader_epoch: leader.epoch, what: LATEST };
    let ends = BrokerLinks::new(&cache, "test").list_offsets(node, 0, &[query]).await.unwrap();
    assert_eq!(ends.get(&name).unwrap().unwrap().offset(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_ends_the_bootstrap() {
    let error = connect(&Cluster::new(), "guess").await.err().unwrap();
    assert!(matches!(error, Error::Authentication { .. }), "{error}");
}
