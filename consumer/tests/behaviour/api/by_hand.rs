//! Changing a manual assignment piece by piece, and a stream that owns its consumer.

use futures_util::StreamExt;
use ottla_consumer::Error;
use tokio::time::timeout;

use crate::support::{acks::*, *};

#[tokio::test(start_paused = true)]
async fn partitions_are_added_and_removed_while_the_others_keep_their_place() {
    let cluster = cluster(2, 10);
    let mut consumer = reader(config_with(&cluster, &[]), 1).await;
    assert_eq!(limited(read(&mut consumer, 10)).await, each(1, 0..10));
    consumer.incremental_assign([(partition(1), 8)]).unwrap();
    assert_eq!(limited(read(&mut consumer, 2)).await, [(1, vec![8, 9])].into());

    consumer.incremental_unassign([partition(0)]).unwrap();
    append(&cluster, 1);
    assert_eq!(limited(read(&mut consumer, 1)).await, [(1, vec![10])].into());
    idle(&mut consumer, 1).await;
    assert_eq!(committed(&cluster), Some(10));
    let again = consumer.incremental_unassign([partition(0), partition(1)]);
    assert!(matches!(again, Err(Error::NotAssigned { .. })) && consumer.assignment().len() == 1);
}

#[tokio::test(start_paused = true)]
async fn member_cannot_change_its_assignment_by_hand() {
    let cluster = cluster(1, 1);
    let mut consumer = member(config_with(&cluster, &[])).await;
    limited(read(&mut consumer, 1)).await;
    assert!(matches!(consumer.incremental_assign([partition(0)]), Err(Error::Usage { .. })));
    assert!(matches!(consumer.incremental_unassign([partition(0)]), Err(Error::Usage { .. })));
}

#[tokio::test(start_paused = true)]
async fn owned_stream_gives_its_consumer_back_in_the_middle_of_a_wait() {
    let cluster = cluster(1, 3);
    let mut stream = member(config_with(&cluster, &[])).await.into_stream();
    let reading = tokio::spawn(async move {
        while let Ok(item) = timeout(5 * SECOND, stream.next()).await {
            item.unwrap().unwrap().1.done();
        }
        stream
    });
    let stream = reading.await.unwrap();
    append(&cluster, 1);
    tokio::time::sleep(SECOND).await;
    let mut consumer = stream.into_consumer().await;
    assert_eq!(limited(read(&mut consumer, 1)).await, each(1, 3..4));
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster), Some(3));
}

#[tokio::test(start_paused = true)]
async fn partition_that_is_assigned_again_without_a_commit_starts_at_the_end_again() {
    let cluster = cluster(2, 10);
    let mut consumer = reader(unset_policy(&cluster).enable_auto_commit(false), 1).await;
    assert_eq!(limited(consumer.position(&partition(0))).await.unwrap(), 10);
    append(&cluster, 5);
    assert_eq!(limited(read(&mut consumer, 5)).await, each(1, 10..15));
    consumer.assign([partition(1)]).unwrap();
    consumer.assign([partition(0)]).unwrap();
    assert_eq!(limited(consumer.position(&partition(0))).await.unwrap(), 15);
}
