use std::sync::atomic::Ordering::Relaxed;

use ottla_protocol::ErrorCode;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_call_dropped_after_three_bytes_leaves_the_framing_whole() {
    let (mut link, mut listener) = wired(config(), 1);
    let (connection, mut peer) = listener.connect(&mut link).await;

    let mut start = [0; 3];
    tokio::select! {
        _ = ping(connection, "dropped") => panic!("answered"),
        read = peer.0.read_exact(&mut start) => read.unwrap(),
    };
    let (reader, writer) = tokio::io::split(peer.0);
    let mut peer = Peer(Box::new(tokio::io::join(io::Cursor::new(start).chain(reader), writer)));

    let (response, labels) = tokio::join!(ping(connection, "next"), async {
        let stale = HeartbeatResponse { error_code: ErrorCode::new(27), ..Default::default() };
        [peer.answer::<HeartbeatRequest>(stale).await.request.group_id, peer.pong().await]
    });
    assert_eq!(labels, ["dropped", "next"]);
    assert_eq!(response.unwrap().error_code, ErrorCode::NONE);
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_before_its_turn_is_never_sent() {
    let (mut link, mut listener) = link(config());
    let (connection, mut peer) = listener.connect(&mut link).await;

    let (first, ()) = tokio::join!(ping(connection, "first"), async {
        let first = peer.read::<HeartbeatRequest>().await;
        timeout(secs(1), ping(connection, "dropped")).await.unwrap_err();
        peer.write(&first.response(&Default::default())).await;
    });
    first.unwrap();
    ping_pong(connection, &mut peer).await;
}

#[tokio::test(start_paused = true)]
async fn silence_expires_after_the_timeout_plus_the_wait_and_the_connection_is_replaced() {
    let (mut link, mut listener) = link(config().request_timeout(secs(5)));
    let (connection, mut peer) = listener.connect(&mut link).await;

    let (outcome, after) = tokio::join!(ping_waiting(connection, "", secs(2)), peer.hung_up());
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Connection { .. }));
    assert_says(&error, "no response to Heartbeat within 7s");
    assert_eq!(after, secs(7));

    let (connection, mut peer) = listener.connect(&mut link).await;
    ping_pong(connection, &mut peer).await;
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_reading_meets_the_same_deadline() {
    let (mut link, mut listener) = wired(config(), 1);
    let (connection, _peer) = listener.connect(&mut link).await;
    assert_says(&ping(connection, "").await.unwrap_err(), "within 30s");
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_long_request_does_not_stretch_the_next_ones_deadline() {
    let (mut link, mut listener) = link(config().request_timeout(secs(5)));
    let (connection, _peer) = listener.connect(&mut link).await;

    timeout(secs(1), ping_waiting(connection, "join", secs(300))).await.unwrap_err();
    let start = Instant::now();
    assert!(matches!(ping(connection, "leave").await, Err(Error::Connection { .. })));
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn throttling_delays_the_next_request_without_using_up_its_time() {
    let (mut link, mut listener) = link(config().request_timeout(secs(5)));
    let (connection, mut peer) = listener.connect(&mut link).await;

    let throttled = HeartbeatResponse { throttle_time_ms: 20_000, ..Default::default() };
    let start = Instant::now();
    tokio::join!(ping(connection, ""), peer.answer::<HeartbeatRequest>(throttled)).0.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);

    let (response, ()) = tokio::join!(ping(connection, ""), async {
        let asked = peer.read::<HeartbeatRequest>().await;
        assert_eq!(start.elapsed(), secs(20));
        tokio::time::sleep(secs(4)).await;
        peer.write(&asked.response(&Default::default())).await;
    });
    response.unwrap();
}

#[tokio::test(start_paused = true)]
async fn responses_of_every_size_arrive_whole_and_are_counted() {
    for capacity in [7, 5000, 1 << 20] {
        let (mut link, mut listener) = wired(config(), capacity);
        let (connection, mut peer) = listener.connect(&mut link).await;
        for size in (4070..4090).chain([0, 16_384, 100_000, 90_000]) {
            let assignment: Bytes = (0..size).map(|at| (at % 251 + size) as u8).collect();
            let sent = SyncGroupResponse { assignment, ..Default::default() };
            let before = connection.context.counters().bytes_received.load(Relaxed);
            let request = SyncGroupRequest::default();
            let (received, asked) = tokio::join!(
                connection.call(&request, 2, NO_WAIT),
                peer.answer::<SyncGroupRequest>(sent.clone())
            );
            assert!(received.unwrap() == sent);
            let counted = connection.context.counters().bytes_received.load(Relaxed) - before;
            assert_eq!(counted, asked.response(&sent).len() as u64);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_head_is_refused_without_waiting_for_the_body() {
    for (length, id_offset, problem) in [
        (100_000_001, 0, "100000001 bytes is above `receive.message.max.bytes`"),
        (-5, 0, "cannot have -5 bytes"),
        (3, 0, "cannot have 3 bytes"),
        (1000, 1, "expected the response to request 2, found 3"),
    ] {
        let (mut link, mut listener) = link(config());
        let (connection, mut peer) = listener.connect(&mut link).await;
        let (outcome, after) = tokio::join!(ping(connection, ""), async {
            let id = peer.read::<HeartbeatRequest>().await.id + id_offset;
            peer.write(&[i32::to_be_bytes(length), id.to_be_bytes()].concat()).await;
            peer.hung_up().await
        });
        let error = outcome.unwrap_err();
        assert!(matches!(error, Error::Protocol { .. }));
        assert_says(&error, problem);
        let too_large = error.response_too_large().map(|response| response.size);
        assert_eq!(too_large, Some(100_000_001).filter(|_| length == 100_000_001));
        assert_eq!(after, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_cut_short_is_retriable() {
    for keep in [0, 3, 9] {
        let (mut link, mut listener) = link(config());
        let (connection, mut peer) = listener.connect(&mut link).await;
        let (outcome, ()) = tokio::join!(ping(connection, ""), async move {
            let response = peer.read::<HeartbeatRequest>().await.response(&Default::default());
            peer.write(&response[..keep]).await;
        });
        let error = outcome.unwrap_err();
        assert!(matches!(error, Error::Connection { .. }));
        assert_says(&error, "the broker closed the connection");
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_link_closes_the_socket_in_the_middle_of_a_request() {
    let (mut link, mut listener) = link(config());
    let (connection, mut peer) = listener.connect(&mut link).await;
    timeout(secs(1), ping(connection, "")).await.unwrap_err();
    drop(link);
    assert_eq!(peer.hung_up().await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_keeps_arriving_has_no_deadline_and_one_that_stops_has() {
    for stops in [false, true] {
        let (mut link, mut listener) = link(config().request_timeout(secs(5)));
        let (connection, mut peer) = listener.connect(&mut link).await;
        let (outcome, ()) = tokio::join!(ping(connection, ""), async {
            let response = peer.read::<HeartbeatRequest>().await.response(&Default::default());
            for byte in &response[..response.len() - usize::from(stops)] {
                tokio::time::sleep(secs(4)).await;
                peer.write(&[*byte]).await;
            }
        });
        match stops {
            true => assert_says(&outcome.unwrap_err(), "Heartbeat stopped arriving for 5s"),
            false => _ = outcome.unwrap(),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_keeps_leaving_has_no_deadline() {
    let (mut link, mut listener) = wired(config().request_timeout(secs(5)), 1);
    let (connection, mut peer) = listener.connect(&mut link).await;
    let (outcome, ()) = tokio::join!(ping(connection, ""), async {
        for _ in 0..peer.0.read_u32().await.unwrap() {
            tokio::time::sleep(secs(4)).await;
            peer.0.read_u8().await.unwrap();
        }
        let asked = Asked { request: HeartbeatRequest::default(), version: 4, id: 2 };
        peer.write(&asked.response(&Default::default())).await;
    });
    outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_was_idle_is_kept_if_it_answers_and_soon_replaced_if_not() {
    let (mut link, mut listener) = link(config());
    let (_, mut peer) = listener.connect(&mut link).await;
    let address = address();

    tokio::time::sleep(secs(240)).await;
    let (kept, _) =
        tokio::join!(link.connect(&address), peer.answer::<ApiVersionsRequest>(versions()));
    ping_pong(kept.unwrap(), &mut peer).await;

    tokio::time::sleep(secs(240)).await;
    let start = Instant::now();
    let (connection, mut second) = listener.connect(&mut link).await;
    ping_pong(connection, &mut second).await;
    assert_eq!(start.elapsed(), secs(2));
}
