use super::*;
use crate::net::SendError;

fn send(
    connection: &Connection,
    label: &str,
) -> impl Future<Output = Result<SyncGroupResponse, SendError>> + use<> {
    connection.send(&SyncGroupRequest { group_id: label.into(), ..Default::default() }, 2, NO_WAIT)
}

fn of_size(size: usize) -> SyncGroupResponse {
    SyncGroupResponse { assignment: vec![size as u8; size].into(), ..Default::default() }
}

#[tokio::test(start_paused = true)]
async fn requests_go_out_together_and_each_gets_its_own_response() {
    const SIZES: [usize; 6] = [1, 0, 4060, 30, 100_000, 2];
    for capacity in [7, 1 << 20] {
        let (mut link, mut listener) = wired(config(), capacity);
        let (connection, mut peer) = listener.connect(&mut link).await;
        let replies = SIZES.map(|size| send(connection, &size.to_string()));
        let mut responses = Vec::new();
        for size in SIZES {
            let asked = peer.read::<SyncGroupRequest>().await;
            assert_eq!(asked.request.group_id, size.to_string());
            responses.extend(asked.response(&of_size(size)));
        }
        peer.write(&responses).await;
        for (size, reply) in SIZES.into_iter().zip(replies).rev() {
            assert!(reply.await.unwrap() == of_size(size));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_is_read_while_the_next_request_is_stuck_half_written() {
    let (mut link, mut listener) = wired(config(), 64);
    let (connection, mut peer) = listener.connect(&mut link).await;
    let (first, _stuck) = (send(connection, ""), send(connection, &"x".repeat(1000)));
    peer.answer::<SyncGroupRequest>(of_size(1000)).await;
    assert!(first.await.unwrap() == of_size(1000));
}

#[tokio::test(start_paused = true)]
async fn a_request_without_a_response_is_done_once_written_and_keeps_its_place() {
    let (mut link, mut listener) = link(config());
    let (connection, mut peer) = listener.connect(&mut link).await;
    let before = send(connection, "before");
    let one_way = connection.send_one_way(&ProduceRequest::default(), 9);
    let after = send(connection, "after");
    one_way.await.unwrap();

    peer.answer::<SyncGroupRequest>(of_size(1)).await;
    peer.read::<ProduceRequest>().await;
    peer.answer::<SyncGroupRequest>(of_size(2)).await;
    assert_eq!([before.await.unwrap(), after.await.unwrap()], [of_size(1), of_size(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_request_of_many_shared_chunks_arrives_whole() {
    let (mut link, mut listener) = wired(config(), 5000);
    let (connection, mut peer) = listener.connect(&mut link).await;
    let assignments = (0..100).map(|byte| SyncGroupRequestAssignment {
        assignment: vec![byte; 20_000].into(),
        ..Default::default()
    });
    let request = SyncGroupRequest { assignments: assignments.collect(), ..Default::default() };
    let reply = connection.send(&request, 2, NO_WAIT);
    assert!(!request.assignments[0].assignment.is_unique(), "it was copied");
    assert!(peer.answer::<SyncGroupRequest>(of_size(0)).await.request == request);
    reply.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_time_of_a_request_counts_from_the_response_before_it() {
    let (mut link, mut listener) = link(config().request_timeout(secs(5)));
    let (connection, mut peer) = listener.connect(&mut link).await;
    let [first, second, unanswered] = ["", "", ""].map(|label| send(connection, label));
    for _ in 0..2 {
        tokio::time::sleep(secs(4)).await;
        peer.answer::<SyncGroupRequest>(of_size(0)).await;
    }
    first.await.and(second.await).unwrap();
    assert_eq!(peer.hung_up().await, secs(5));
    assert!(unanswered.await.unwrap_err().error.is_timed_out());
}

#[tokio::test(start_paused = true)]
async fn a_failure_tells_each_request_whether_the_broker_may_have_seen_it() {
    let (mut link, mut listener) = wired(config(), 64);
    let (connection, mut peer) = listener.connect(&mut link).await;
    let replies =
        ["read", &"half written".repeat(50), "queued"].map(|label| send(connection, label));
    peer.read::<SyncGroupRequest>().await;
    drop(peer);
    for (reply, maybe_sent) in replies.into_iter().zip([true, true, false]) {
        let failed = reply.await.unwrap_err();
        assert!(matches!(failed.error, Error::Connection { .. }));
        assert_eq!(failed.maybe_sent, maybe_sent);
    }
    assert!(!send(connection, "late").await.unwrap_err().maybe_sent);
}
