//! How `consume` ends when it is interrupted, or given something bad.

use ottla_testkit::protocol::{
    ErrorCode,
    messages::{ApiVersionsRequest, HeartbeatRequest, OffsetCommitRequest},
};
use rustix::process::Signal;
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::{TcpListener, TcpSocket},
};

use crate::{
    consume::{consume, offsets},
    program::*,
};

/// Far more than a pipe holds.
const MANY: i64 = 50_000;

#[tokio::test]
async fn ctrl_c_and_sigterm_commit_what_was_written_and_leave() {
    for (signal, records) in [(Signal::INT, MANY), (Signal::INT, 1), (Signal::TERM, 1)] {
        let cluster = cluster(&[records]);
        let mut program = consume(&cluster, "-g g");
        program.prints("order 0").await;
        let [written] = offsets(&program.stop(signal).await);
        let group = cluster.group("g");
        assert_eq!(written, Vec::from_iter(0..commits::<1>(&group)[0]));
        assert!(group.members().is_empty());
    }
}

#[tokio::test]
async fn a_blocked_reader_holds_up_neither_heartbeats_nor_ctrl_c() {
    let cluster = cluster(&[MANY]);
    let flags = "-g g -X heartbeat.interval.ms=50 -X auto.commit.interval.ms=10";
    let mut program = consume(&cluster, flags);
    program.prints("order 0").await;
    let heartbeats = || cluster.request_count::<HeartbeatRequest>();
    let before = heartbeats();
    within("heartbeats", cluster.wait_until(|| heartbeats() > before + 20)).await;

    program.signal(Signal::INT);
    program.ends_unread().await;
    let (written, group) = (program.exit().await.success().len() as i64, cluster.group("g"));
    let [committed] = commits(&group);
    assert!(committed <= written && written <= committed + 500, "{committed} of {written}");
    assert!(written < MANY && group.members().is_empty());
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly_with_the_unwritten_records_uncommitted() {
    let cluster = cluster(&[3]);
    let mut program = consume(&cluster, "-g g");
    program.prints("order 2").await;
    program.close_stdout();
    cluster.partition("orders", 0).append(values(3..MANY));
    let exit = program.exit().await;
    assert_eq!(exit.stderr, "");
    exit.success();
    let group = cluster.group("g");
    assert_eq!((commits(&group), group.members().len()), ([3], 0));
}

#[tokio::test]
async fn ctrl_c_works_while_it_connects_and_a_second_one_while_it_closes() {
    let cluster = cluster(&[1]);
    let mut greeting = cluster.on::<ApiVersionsRequest>().always().hold();
    let program = consume(&cluster, "");
    within("a connection", greeting.arrived()).await;
    assert!(program.stop(Signal::INT).await.is_empty());
    greeting.release();

    let mut commit = cluster.on::<OffsetCommitRequest>().always().hold();
    let mut program = consume(&cluster, "-g g -X auto.commit.interval.ms=600000");
    program.prints("order 0").await;
    program.signal(Signal::INT);
    within("a commit", commit.arrived()).await;
    program.signal(Signal::INT);
    program.exit().await.failure(&["stopped while closing"]);
}

#[tokio::test]
async fn a_last_commit_that_is_refused_is_an_error() {
    let cluster = cluster(&[1]);
    cluster.on::<OffsetCommitRequest>().always().fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    consume(&cluster, "-g g -e").exit().await.failure(&["commit", "GROUP_AUTHORIZATION_FAILED"]);
}

#[tokio::test]
async fn an_unreachable_broker_is_named() {
    // Bound, so that nothing else can listen there.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let args = format!("-b {address} orders -X default.api.timeout.ms=500");
    Program::start("consume", &args).exit().await.failure(&["cannot reach", &address]);
}

#[tokio::test]
async fn a_port_that_is_not_kafka_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
            let _ = copy(&mut stream, &mut sink()).await;
        }
    });
    let exit = Program::start("consume", &format!("-b {address} orders")).exit().await;
    exit.failure(&["HTTP", &address]);
}

#[tokio::test]
async fn an_unknown_topic_is_named_before_anything_is_read() {
    let cluster = cluster(&[1]);
    for flags in ["ordres", "ordres -g g"] {
        let exit = consume(&cluster, flags).exit().await;
        assert!(exit.failure(&["error: topic \"ordres\" does not exist"]).is_empty());
    }
}

#[tokio::test]
async fn an_impossible_setting_is_named_before_any_connection() {
    let cluster = cluster(&[1]);
    let cases = [
        ("-X max.poll.records=0", "`max.poll.records`"),
        ("-X max.pol.records=1", "`max.poll.records`"),
        ("-g g -X heartbeat.interval.ms=60000", "`session.timeout.ms`"),
        ("-X sasl.password:hunter2", "KEY=VALUE"),
        ("-c missing.properties", "missing.properties"),
    ];
    for (flags, name) in cases {
        let exit = consume(&cluster, flags).exit().await;
        assert!(!exit.stderr.contains("hunter2"));
        exit.failure(&[name]);
    }
    assert_eq!(cluster.total_connections(), 0);
}

#[tokio::test]
async fn a_corrupt_batch_stops_it_and_is_skipped_only_on_request() {
    let cluster = cluster(&[2]);
    let partition = cluster.partition("orders", 0);
    partition.append(values(2..4));
    partition.append(values(4..6));
    partition.corrupt(2);

    let exit = consume(&cluster, "-g g -e").exit().await;
    assert_eq!(offsets(&exit.failure(&["bad batch in orders-0", "--skip-bad-batches"])), [[0, 1]]);
    assert_eq!(commits(&cluster.group("g")), [2]);

    let exit = consume(&cluster, "-g g -e --skip-bad-batches").exit().await;
    assert!(exit.stderr.contains("bad batch in orders-0"), "{exit:?}");
    assert_eq!(offsets(&exit.success()), [[4, 5]]);
    assert_eq!(commits(&cluster.group("g")), [6]);
}
