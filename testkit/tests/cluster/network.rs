use std::io::ErrorKind;

use ottla_protocol::messages::*;
use ottla_raw_client::client::*;
use ottla_testkit::Cluster;
use tokio::{net::TcpStream, time::timeout};

use crate::support::{cluster, connect, dial};

async fn is_closed(client: &mut Client) -> bool {
    client.try_finish::<MetadataRequest>().await.is_err_and(|it| it.kind() != ErrorKind::TimedOut)
}

#[tokio::test(start_paused = true)]
async fn a_link_fails_alone() {
    let cluster = cluster(1);
    let (link, address) = (cluster.link("a"), cluster.bootstrap_servers());
    let mut other = dial(&cluster.link("b"), &address).await.unwrap();
    let mut client = dial(&link, &address).await.unwrap();
    link.cut();
    assert!(is_closed(&mut client).await);
    let mut client = dial(&link, &address).await.unwrap();
    link.refuse();
    assert!(is_closed(&mut client).await);
    assert_eq!(dial(&link, &address).await.err().unwrap().kind(), ErrorKind::ConnectionRefused);

    other.topic("t").await;
    assert_eq!(cluster.connections()[0].client_id.as_deref(), Some("test"));
    assert_eq!((link.connections().len(), cluster.total_connections()), (0, 3));
    link.restore();
    dial(&link, &address).await.unwrap().topic("t").await;
}

#[tokio::test(start_paused = true)]
async fn silence_keeps_everything_back_until_it_ends() {
    let cluster = cluster(2);
    let mut client = connect(&cluster, 0).await;
    cluster.all_links().to_broker(0).silence();
    client.start(&MetadataRequest::default()).await;
    assert!(timeout(LIMIT, connect(&cluster, 0)).await.is_err());
    assert_eq!(cluster.total_requests(), 0);
    connect(&cluster, 1).await.topic("t").await;
    cluster.all_links().restore();
    assert_eq!(client.finish::<MetadataRequest>().await.brokers.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn only_the_load_balancer_leads_to_a_broker_that_has_moved() {
    let cluster = cluster(1);
    let (old, mut client) = (cluster.bootstrap_servers(), connect(&cluster, 0).await);
    cluster.broker(0).restart_at_new_address();
    assert!(is_closed(&mut client).await);
    assert!(dial(&cluster.all_links(), &old).await.is_err());
    let mut client = dial(&cluster.all_links(), &cluster.load_balancer()).await.unwrap();
    let broker = client.send(&MetadataRequest::default()).await.brokers.remove(0);
    assert_eq!(format!("{}:{}", broker.host, broker.port), cluster.bootstrap_servers());
}

#[tokio::test]
async fn brokers_listen_on_tcp_across_restarts() {
    let cluster = Cluster::builder().brokers(2).listen().unwrap();
    cluster.create_topic("t", 1);
    let broker = cluster.broker(1);
    let open = async || Client::new(TcpStream::connect(broker.address()).await.unwrap());
    let mut client = open().await;
    assert_eq!(client.topic("t").await.partitions.len(), 1);
    broker.stop();
    assert!(is_closed(&mut client).await && is_closed(&mut open().await).await);
    broker.start();
    open().await.topic("t").await;
    broker.restart_at_new_address();
    open().await.topic("t").await;
}

#[tokio::test(start_paused = true)]
async fn dropping_the_cluster_ends_its_tasks() {
    let cluster = cluster(1);
    let (link, address) = (cluster.all_links(), cluster.bootstrap_servers());
    let mut client = connect(&cluster, 0).await;
    client.start_in(12, &FetchRequest { max_wait_ms: 500_000, ..fetch("t", &[(0, 0)]) }).await;
    cluster.wait_until(|| cluster.total_requests() == 1).await;
    drop(cluster);
    assert!(is_closed(&mut client).await);
    assert!(dial(&link, &address).await.is_err());
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[test]
fn equal_runs_answer_in_the_same_order() {
    let run = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let cluster = cluster(3);
            let mut clients = tokio::task::JoinSet::new();
            for broker in (0..3).cycle().take(30) {
                let mut client = connect(&cluster, broker).await;
                clients.spawn(async move {
                    client.fetch(&FetchRequest { max_wait_ms: 500, ..fetch("t", &[(0, 0)]) }).await;
                    client.topic("t").await;
                });
            }
            cluster.wait_until(|| cluster.total_requests() == 30).await;
            cluster.partition("t", 0).append(["0"]);
            clients.join_all().await;
            cluster.request_log().iter().map(|request| request.connection).collect::<Vec<_>>()
        })
    };
    assert_eq!(run(), run());
}

#[tokio::test(start_paused = true)]
async fn another_cluster_can_take_over_an_address() {
    let (ours, theirs) = (cluster(1), Cluster::builder().cluster_id("theirs").start());
    let cluster_id = async |address: String| {
        let mut client = dial(&ours.all_links(), &address).await?;
        std::io::Result::Ok(client.send(&MetadataRequest::default()).await.cluster_id.unwrap())
    };
    let mut old = connect(&ours, 0).await;
    ours.broker(0).give_address_to(&theirs.broker(0));
    assert!(is_closed(&mut old).await);
    assert_eq!(cluster_id(ours.bootstrap_servers()).await.unwrap(), "theirs");
    assert_eq!(cluster_id(ours.load_balancer()).await.unwrap(), "theirs");
    drop(theirs);
    assert!(cluster_id(ours.bootstrap_servers()).await.is_err());
    ours.broker(0).start();
    assert_ne!(cluster_id(ours.bootstrap_servers()).await.unwrap(), "theirs");
}

#[tokio::test(start_paused = true)]
async fn a_removed_broker_leaves_no_trace_in_metadata() {
    let cluster = Cluster::builder().brokers(3).replication_factor(1).start();
    cluster.create_topic("t", 3);
    cluster.broker(1).remove();
    cluster.add_partitions("t", 3);
    let all = MetadataRequest { topics: None, ..Default::default() };
    let metadata = connect(&cluster, 0).await.send(&all).await;
    assert_eq!((metadata.brokers.len(), cluster.brokers().len()), (2, 2));
    for partition in &metadata.topics[0].partitions {
        assert!([0, 2].contains(&partition.leader_id));
        assert_eq!(partition.replica_nodes, [partition.leader_id]);
    }
}
