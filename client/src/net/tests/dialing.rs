use std::sync::atomic::Ordering::Relaxed;

use ottla_protocol::ErrorCode;
use tokio::net::{TcpListener, TcpSocket};

use super::*;
use crate::net::tcp::Tcp;

#[tokio::test(start_paused = true)]
async fn a_connection_is_reused_until_another_address_is_wanted() {
    let (mut link, mut listener) = link(config());
    let (_, mut first) = listener.connect(&mut link).await;
    ping_pong(link.connect(&address()).await.unwrap(), &mut first).await;

    let other = BrokerAddress::new("other", 9092);
    tokio::join!(link.connect(&other), listener.greet()).0.unwrap();
    assert_eq!(first.hung_up().await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_the_broker_closed_while_idle_is_replaced_at_once() {
    let (mut link, mut listener) = link(config());
    drop(listener.connect(&mut link).await);
    tokio::time::sleep(secs(1)).await;

    let start = Instant::now();
    let (connection, mut peer) = listener.connect(&mut link).await;
    ping_pong(connection, &mut peer).await;
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert_eq!(connection.context.counters().connections_opened.load(Relaxed), 2);
    assert_eq!(connection.context.counters().connections_failed.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn an_unused_connection_is_closed_before_a_load_balancer_forgets_it() {
    let (mut link, mut listener) = link(config().connection_max_idle(secs(180)));
    let (connection, mut peer) = listener.connect(&mut link).await;
    tokio::time::sleep(secs(100)).await;
    ping_pong(connection, &mut peer).await;
    assert_eq!(peer.hung_up().await, secs(180));
}

#[tokio::test(start_paused = true)]
async fn attempts_on_a_dead_address_back_off_without_delaying_others() {
    let (mut link, _) = link(config().reconnect_backoff(secs(1)).reconnect_backoff_max(secs(4)));
    for nominal in [0, 1000, 2000, 4000, 4000] {
        let start = Instant::now();
        assert!(matches!(link.connect(&address()).await, Err(Error::Connection { .. })));
        assert!((nominal * 4 / 5..=nominal).contains(&start.elapsed().as_millis()));
    }
    let start = Instant::now();
    assert!(link.connect(&BrokerAddress::new("other", 9092)).await.is_err());
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn only_an_address_from_the_cluster_is_blamed_on_advertised_listeners() {
    let (mut link, _) = link(config());
    let error = link.connect(&address()).await.err().unwrap();
    assert_eq!(error.to_string(), "cannot reach broker kafka:9092: connection refused");
    let error = link.connect(&BrokerAddress::new("::1", 9093)).await.err().unwrap();
    assert_says(&error, "[::1]:9093: connection refused; the cluster advertises this address");
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_accepts_and_says_nothing_meets_the_setup_deadline() {
    let (mut link, mut listener) = link(config());
    let start = Instant::now();
    let error = refusal(&mut link, async { listener.accept().await.hung_up().await }).await;
    assert!(matches!(error, Error::Connection { .. }));
    assert_says(&error, "no response to ApiVersions within 10s");
    assert_eq!(start.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_never_opens_meets_the_setup_deadline() {
    let never = |_, _| std::future::pending::<io::Result<tokio::io::DuplexStream>>();
    let (mut link, start) = (Link::new(&dialer(config().connector(never)), "test"), Instant::now());
    let error = timeout(FOREVER, link.connect(&address())).await.unwrap().err().unwrap();
    assert!(matches!(error, Error::Connection { .. }));
    assert_says(&error, "no connection within 10s");
    assert_eq!(start.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_attempt_is_closed_and_the_next_succeeds() {
    let (mut link, mut listener) = link(config());
    assert!(timeout(secs(1), link.connect(&address())).await.is_err());
    assert_eq!(listener.accept().await.hung_up().await, Duration::ZERO);
    let (connection, mut peer) = listener.connect(&mut link).await;
    ping_pong(connection, &mut peer).await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_version_of_api_versions_is_stepped_down() {
    for (listed, expected) in [(vec![api(ApiKey::ApiVersions, 0, 3)], 3), (vec![], 0)] {
        let (mut link, mut listener) = link(config());
        let address = address();
        let (connection, second) = tokio::join!(link.connect(&address), async {
            let mut peer = listener.accept().await;
            let error_code = ErrorCode::UNSUPPORTED_VERSION;
            let refusal = ApiVersionsResponse { error_code, api_keys: listed, ..versions() };
            peer.answer::<ApiVersionsRequest>(refusal).await;
            peer.answer::<ApiVersionsRequest>(versions()).await
        });
        assert_eq!(second.version, expected);
        assert_eq!(connection.unwrap().version::<FetchRequest>().unwrap(), 17);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_hangs_up_on_api_versions_is_next_asked_in_the_oldest() {
    let (mut link, mut listener) = link(config());
    for version in [4, 0, 4] {
        let error = refusal(&mut link, async {
            assert_eq!(listener.accept().await.read::<ApiVersionsRequest>().await.version, version);
        });
        assert!(matches!(error.await, Error::Connection { .. }));
    }
}

#[tokio::test(start_paused = true)]
async fn versions_are_chosen_by_overlap() {
    let (mut link, mut listener) = link(config());
    let api_keys = vec![api(ApiKey::Fetch, 4, 12), api(ApiKey::Heartbeat, 7, 9)];
    let address = address();
    let (connection, _) = tokio::join!(link.connect(&address), async {
        let offer = ApiVersionsResponse { api_keys, ..versions() };
        listener.accept().await.answer::<ApiVersionsRequest>(offer).await
    });
    let connection = connection.unwrap();
    assert_eq!(connection.version::<FetchRequest>().unwrap(), 12);
    let error = connection.version::<HeartbeatRequest>().unwrap_err();
    assert!(matches!(error, Error::UnsupportedBroker { .. }));
    assert_says(&error, "Heartbeat in versions 7 to 9, and this client in 2 to 4");
    assert_says(&connection.version::<MetadataRequest>().unwrap_err(), "controller's port");
}

#[tokio::test(start_paused = true)]
async fn a_broker_older_than_2_1_is_refused() {
    let (mut link, mut listener) = link(config());
    let error = refusal(&mut link, async {
        let offer = ApiVersionsResponse {
            api_keys: vec![api(ApiKey::Fetch, 0, 8), api(ApiKey::ListOffsets, 0, 3)],
            ..versions()
        };
        listener.accept().await.answer::<ApiVersionsRequest>(offer).await
    });
    let error = error.await;
    assert!(matches!(error, Error::UnsupportedBroker { .. }));
    assert_says(&error, "older than Kafka 2.1");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_cannot_be_read_is_followed_by_version_0() {
    let (mut link, mut listener) = link(config());
    let address = address();
    let (connection, mut peer) = tokio::join!(link.connect(&address), async {
        let mut peer = listener.accept().await;
        let id = peer.read::<ApiVersionsRequest>().await.id;
        // UNSUPPORTED_VERSION, and then a compact array where version 0 has a plain one.
        peer.write(&[&7_i32.to_be_bytes()[..], &id.to_be_bytes(), &[0, 35, 1]].concat()).await;
        assert_eq!(peer.answer::<ApiVersionsRequest>(versions()).await.version, 0);
        peer
    });
    ping_pong(connection.unwrap(), &mut peer).await;
}

#[tokio::test(start_paused = true)]
async fn a_port_that_is_not_kafka_is_named_for_what_it_is() {
    for (answer, expected) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "not Kafka's: it answers in HTTP"),
        (b"SSH-2.0-OpenSSH_9.2\r\n", "not Kafka's: it answers in SSH"),
        (b"-ERR unknown command\r\n", "not Kafka's: its answer starts with \"-ERR unk\""),
        (b"\x15\x03\x03\x00\x02\x02\x50", "expects TLS, but `security.protocol` is PLAINTEXT"),
    ] {
        let (mut link, mut listener) = link(config());
        let error = refusal(&mut link, async {
            let mut peer = listener.accept().await;
            peer.write(answer).await;
            peer.hung_up().await
        });
        let error = error.await;
        assert!(matches!(error, Error::Protocol { .. } | Error::Tls { .. }));
        assert_says(&error, expected);
    }
}

#[tokio::test]
async fn every_address_of_a_name_is_tried() {
    let deaf = TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (dead, live) = (deaf.local_addr().unwrap(), listener.local_addr().unwrap());
    let tcp = Tcp::new(&config().settle().unwrap());

    let stream = timeout(secs(30), tcp.race([dead, dead, live])).await.unwrap().unwrap();
    assert_eq!(stream.peer_addr().unwrap(), live);
    assert!(stream.nodelay().unwrap());
    let error = timeout(secs(30), tcp.race([dead, dead])).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
}
