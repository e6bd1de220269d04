use std::time::Duration;

use ottla_protocol::messages::*;
use ottla_raw_client::client::*;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use crate::support::{cluster, connect, dial};

const ROUND_TRIP: Duration = Duration::from_millis(50);

#[tokio::test(start_paused = true)]
async fn requests_that_are_sent_together_share_a_round_trip() {
    let cluster = cluster(1);
    let (link, request) = (cluster.link("far"), MetadataRequest::default());
    let mut client = dial(&link, &cluster.bootstrap_servers()).await.unwrap();
    client.send(&request).await;
    link.set_round_trip(ROUND_TRIP);

    let start = Instant::now();
    for _ in 0..3 {
        client.start(&request).await;
    }
    for _ in 0..3 {
        client.finish::<MetadataRequest>().await;
    }
    assert_eq!(start.elapsed(), ROUND_TRIP);
    assert_eq!(cluster.request_log()[3].at - start, ROUND_TRIP / 2);

    connect(&cluster, 0).await.send(&request).await;
    assert_eq!(start.elapsed(), ROUND_TRIP, "other links are as fast as before");
    dial(&link, &cluster.bootstrap_servers()).await.unwrap().send(&request).await;
    assert_eq!(start.elapsed(), 3 * ROUND_TRIP, "connecting takes a round trip too");
    link.set_round_trip(Duration::ZERO);
    client.send(&request).await;
    assert_eq!(start.elapsed(), 3 * ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn connections_share_the_bandwidth_of_their_link() {
    for (rate, millis) in [(450_000, 4000), (100_000_000, 18)] {
        let cluster = cluster(1);
        cluster.partition("t", 0).append([vec![0; 900_000]]);
        cluster.all_links().set_bandwidth(rate);
        let start = Instant::now();
        let download = async || {
            let data = connect(&cluster, 0).await.fetch(&fetch("t", &[(0, 0)])).await;
            assert_eq!(offsets(&data), [0]);
            start.elapsed().as_millis()
        };
        let (first, second) = tokio::join!(download(), download());
        assert!((millis..millis + 10).contains(&first.max(second)), "{first} {second}");
        assert!(first.abs_diff(second) < 50, "{first} {second}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_arrives_bit_by_bit_and_a_cut_loses_the_rest() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append([vec![0; 50_000]]);
    cluster.all_links().set_bandwidth(10_000);
    let mut client = connect(&cluster, 0).await;
    client.start_in(12, &fetch("t", &[(0, 0)])).await;
    sleep(Duration::from_secs(1)).await;
    cluster.all_links().silence();
    sleep(Duration::from_secs(1)).await;
    cluster.all_links().cut();
    let arrived = client.stream.read_to_end(&mut Vec::new()).await.unwrap();
    assert!((9000..=10_000).contains(&arrived), "{arrived}");
}

#[tokio::test(start_paused = true)]
async fn what_a_broker_sent_before_it_closed_still_arrives() {
    let cluster = cluster(1);
    cluster.all_links().set_round_trip(ROUND_TRIP);
    cluster.on::<MetadataRequest>().cut_reply(7);
    let mut client = connect(&cluster, 0).await;
    client.start(&MetadataRequest::default()).await;
    assert_eq!(client.stream.read_to_end(&mut Vec::new()).await.unwrap(), 7);

    drop(connect(&cluster, 0).await);
    cluster.wait_until(|| cluster.connections().is_empty()).await;
}
