//! A quiet partition's end is known, although a fetch session leaves out what has not changed.

use ottla_consumer::Consumer;

use crate::support::{recorder::*, *};

under_each_protocol! {
    end_is_known_after_a_rebalance,
    end_is_known_after_a_change_of_listener,
}

#[track_caller]
fn assert_caught_up(consumer: &Consumer) {
    let partitions = consumer.stats().partitions;
    assert!(!partitions.is_empty());
    for (name, stats) in partitions {
        assert_eq!((stats.end_offset, stats.lag()), (Some(10), Some(0)), "{name}");
    }
}

async fn end_is_known_after_a_rebalance(protocol: Protocol) {
    let scene = Scene::new(protocol, 6);
    let mut a = scene.reader(scene.config("a")).await;
    poll_for([&mut a], 3).await;
    let mut b = scene.peer("b").await;
    scene.settle([&mut a, &mut b]).await;
    poll_for([&mut a, &mut b], 3).await;
    assert_caught_up(&a.consumer);
    assert_caught_up(&b.consumer);

    b.consumer.close().await.unwrap();
    scene.settle([&mut a]).await;
    poll_for([&mut a], 3).await;
    assert_caught_up(&a.consumer);
}

async fn end_is_known_after_a_change_of_listener(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.reader(scene.config("a")).await;
    poll_for([&mut a], 3).await;
    a.consumer.subscribe_with_listener([TOPIC], a.log.clone()).unwrap();
    poll_for([&mut a], 3).await;
    assert_caught_up(&a.consumer);
}

#[tokio::test(start_paused = true)]
async fn end_is_known_after_a_partition_is_assigned_anew_at_the_same_offset() {
    let cluster = cluster(1, 10);
    let mut consumer = reader(config_with(&cluster, &[]), 1).await;
    limited(read(&mut consumer, 10)).await;
    idle(&mut consumer, 3).await;
    consumer.assign(Vec::from_iter((0..0).map(partition))).unwrap();
    consumer.assign([(partition(0), 10)]).unwrap();
    idle(&mut consumer, 3).await;
    assert_caught_up(&consumer);
}
