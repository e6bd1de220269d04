//! The processor on a share group.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use ottla_consumer::{Attempt, BoxError, Order, OwnedRecord, Processor};
use ottla_testkit::ShareDeliveryState::*;
use tokio::time::{Instant, sleep};

use super::*;

tests! {
    jobs_of_three_times_the_lock_duration_run_once_and_none_waits_for_a_slot,
    twenty_restarts_of_slow_workers_waste_no_delivery,
    a_shutdown_finishes_what_quick_handlers_had_acquired_ahead,
    a_record_out_of_retries_is_released_and_stops_the_processor,
    a_record_that_the_hook_has_taken_is_rejected,
    a_braked_processor_acquires_nothing_and_an_outage_costs_no_delivery,
    a_paused_processor_acquires_nothing,
    a_processor_whose_handlers_hang_says_so_and_leaves_its_partitions_to_others,
    a_rate_limit_leaves_records_with_the_broker,
    a_handler_hears_when_its_lock_is_gone,
    a_handler_that_outlasts_the_drain_is_cancelled_and_its_record_released,
    an_order_is_refused_with_the_reason,
}

async fn accepted(cluster: &Cluster, records: usize) {
    while count(cluster, Accepted) < records {
        sleep(SECOND / 10).await;
    }
}

async fn take_time(time: Duration, _: OwnedRecord, _: Attempt) -> Result<(), BoxError> {
    sleep(time).await;
    Ok(())
}

async fn jobs_of_three_times_the_lock_duration_run_once_and_none_waits_for_a_slot() {
    let cluster = queue(3, 4);
    let (consumer, start) = (member(config(&cluster, "a")).await, Instant::now());
    let done = async {
        while count(&cluster, Accepted) < 12 {
            assert!(count(&cluster, Acquired) <= 4);
            sleep(SECOND).await;
        }
    };
    let processor = Processor::with_state(3 * LOCK, take_time).concurrency(4);
    processor.run_share_group(consumer, done).await.unwrap();
    assert_eq!(fates(&cluster).len(), 12);
    assert!(start.elapsed() < 9 * LOCK + 5 * SECOND, "{:?}", start.elapsed());
}

async fn twenty_restarts_of_slow_workers_waste_no_delivery() {
    let cluster = queue(3, 100);
    cluster.all_links().set_round_trip(SECOND / 100);
    for restart in 0..20 {
        let consumer = member(config(&cluster, &format!("a{restart}"))).await;
        // Some of these stop it while a fetch is in flight.
        let uptime = sleep(10 * SECOND + Duration::from_millis(17 * restart));
        let processor = Processor::with_state(10 * SECOND, take_time).concurrency(2);
        processor.run_share_group(consumer, uptime).await.unwrap();
    }
    assert!(count(&cluster, Accepted) > 40);
    assert_eq!(count(&cluster, Accepted), fates(&cluster).len());
}

async fn a_shutdown_finishes_what_quick_handlers_had_acquired_ahead() {
    let cluster = queue(3, 5000);
    cluster.link("a").set_round_trip(SECOND / 50);
    let consumer = member(config(&cluster, "a")).await;
    let processor = Processor::with_state(SECOND / 500, take_time).concurrency(4);
    processor.run_share_group(consumer, sleep(4 * SECOND)).await.unwrap();
    // With one round trip for each record, four slots would finish 800.
    assert!((3000..15_000).contains(&count(&cluster, Accepted)), "{}", count(&cluster, Accepted));
    assert_eq!(count(&cluster, Accepted), fates(&cluster).len());
}

async fn a_record_out_of_retries_is_released_and_stops_the_processor() {
    let cluster = queue(1, 1);
    let processor = Processor::new(|_, attempt: Attempt| async move {
        assert_eq!(attempt.delivery_count(), Some(1));
        Err("no".into())
    });
    let consumer = member(config(&cluster, "a")).await;
    let outcome =
        processor.retries(9).run_share_group(consumer, std::future::pending::<()>()).await;
    assert!(matches!(outcome, Err(Error::Handler { offset: 0, attempts: 10, .. })), "{outcome:?}");
    assert_eq!(fates(&cluster), [(0, Released)]);
}

async fn a_record_that_the_hook_has_taken_is_rejected() {
    let cluster = queue(1, 3);
    let dead = Arc::new(Mutex::new(Vec::new()));
    let store = Arc::clone(&dead);
    Processor::new(|record: OwnedRecord, _| async move {
        sleep(if record.offset() == 1 { LOCK } else { SECOND }).await;
        Ok(())
    })
    .timeout(5 * SECOND)
    .on_failure(move |record, _| {
        store.lock().unwrap().push(record.offset());
        async { Ok(()) }
    })
    .run_share_group(member(config(&cluster, "a")).await, sleep(2 * LOCK))
    .await
    .unwrap();
    assert_eq!(*dead.lock().unwrap(), [1]);
    assert_eq!(fates(&cluster), [(0, Accepted), (1, Rejected), (2, Accepted)]);
}

async fn a_braked_processor_acquires_nothing_and_an_outage_costs_no_delivery() {
    let cluster = queue(3, 100);
    let is_down = Arc::new(AtomicBool::new(true));
    let processor = Processor::with_state(Arc::clone(&is_down), |is_down, _, _| async move {
        sleep(SECOND / 10).await;
        if is_down.load(Ordering::Relaxed) { Err("down") } else { Ok(()) }
    });
    let processor = processor.on_failure(|_, _| async { Ok(()) });
    let handle = processor.handle();
    let outage = async {
        sleep(5 * SECOND).await;
        let acquired = fates(&cluster).len();
        assert!(handle.is_braking() && acquired < 40, "{acquired}");
        sleep(4 * LOCK).await;
        assert_eq!(fates(&cluster).len(), acquired);
        is_down.store(false, Ordering::Relaxed);
        accepted(&cluster, 300).await;
    };
    processor.run_share_group(member(config(&cluster, "a")).await, outage).await.unwrap();
    assert_eq!(fates(&cluster).len(), 300);
}

async fn a_paused_processor_acquires_nothing() {
    let cluster = queue(3, 100);
    let processor = Processor::with_state(SECOND, take_time);
    let handle = processor.handle();
    let steer = async {
        accepted(&cluster, 20).await;
        sleep(SECOND / 2).await;
        handle.pause();
        let acquired = fates(&cluster).len();
        sleep(600 * SECOND).await;
        assert_eq!((fates(&cluster).len(), count(&cluster, Accepted)), (acquired, acquired));
        handle.resume();
        accepted(&cluster, 300).await;
    };
    processor.run_share_group(member(config(&cluster, "a")).await, steer).await.unwrap();
}

async fn a_rate_limit_leaves_records_with_the_broker() {
    let cluster = queue(3, 100);
    let processor = Processor::with_state(Duration::ZERO, take_time).rate_limit(1, SECOND);
    let watch = async {
        for _ in 0..200 {
            sleep(SECOND / 10).await;
            assert!(count(&cluster, Acquired) <= 1);
        }
    };
    processor.run_share_group(member(config(&cluster, "a")).await, watch).await.unwrap();
    assert!((18..=21).contains(&count(&cluster, Accepted)), "{:?}", fates(&cluster));
}

async fn a_handler_hears_when_its_lock_is_gone() {
    let cluster = queue(1, 1);
    let processor = Processor::new(|_, attempt: Attempt| async move {
        if attempt.delivery_count() == Some(1) {
            attempt.revoked().await;
            return Err("left to the next member".into());
        }
        Ok(())
    });
    let cut = async {
        sleep(5 * SECOND).await;
        cluster.link("a").cut();
        accepted(&cluster, 1).await;
    };
    let consumer = member(config(&cluster, "a")).await;
    processor.concurrency(1).retries(0).run_share_group(consumer, cut).await.unwrap();
    assert_eq!(fates(&cluster), [(0, SessionClosed), (0, Accepted)]);
}

async fn a_handler_that_outlasts_the_drain_is_cancelled_and_its_record_released() {
    let cluster = queue(1, 1);
    let (consumer, start) = (member(config(&cluster, "a")).await, Instant::now());
    let processor = Processor::with_state(100 * SECOND, take_time);
    let outcome = processor.run_share_group(consumer, sleep(5 * SECOND)).await;
    assert!(matches!(outcome, Err(Error::Cancelled { .. })), "{outcome:?}");
    assert_eq!((start.elapsed().as_secs(), fates(&cluster)), (35, vec![(0, Released)]));
}

async fn an_order_is_refused_with_the_reason() {
    let cluster = queue(1, 1);
    let processor = Processor::with_state(SECOND, take_time).order(Order::ByKey);
    let outcome = processor.run_share_group(member(config(&cluster, "a")).await, sleep(LOCK)).await;
    assert!(outcome.unwrap_err().to_string().contains("cannot keep `Order::ByKey`"));
    assert_eq!(fates(&cluster), []);
}

async fn a_processor_whose_handlers_hang_says_so_and_leaves_its_partitions_to_others() {
    let (cluster, stalls) = (queue(1, 5), Arc::new(Mutex::new(Vec::new())));
    let heard = Arc::clone(&stalls);
    let processor = Processor::new(|job, attempt| take_time(500 * SECOND, job, attempt))
        .concurrency(1)
        .on_error(move |error| {
            if let Error::Stalled { offset, .. } = error {
                heard.lock().unwrap().push(offset);
            }
            Ok(())
        });
    let members = || cluster.group(GROUP).members().len();
    let story = async {
        sleep(450 * SECOND).await;
        assert_eq!((members(), stalls.lock().unwrap().first()), (0, Some(&0)));
        sleep(60 * SECOND).await;
        assert_eq!(members(), 1);
    };
    let stopped = processor.run_share_group(member(config(&cluster, "a")).await, story).await;
    assert!(matches!(stopped, Err(Error::Cancelled { .. })), "{stopped:?}");
}
