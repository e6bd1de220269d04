//! Publishes [`Stats`](crate::Stats) through the `metrics` facade.

use std::{convert::Infallible, sync::Arc, time::Duration};

use metrics::{Label, counter, gauge};
use tokio::time::sleep;

use crate::shared::Shared;

const INTERVAL: Duration = Duration::from_secs(5);

struct Publisher(Arc<Shared>);

pub(super) async fn run(shared: Arc<Shared>) -> Infallible {
    let publisher = Publisher(shared);
    loop {
        publisher.publish();
        sleep(INTERVAL).await;
    }
}

impl Publisher {
    fn publish(&self) {
        let stats = self.0.stats();
        let labels = [Label::new("client_id", self.0.settings.client_id.clone())];
        for (name, value) in [
            ("ottla_producer_records_written_total", stats.records_written),
            ("ottla_producer_records_failed_total", stats.records_failed),
            ("ottla_producer_batches_total", stats.batches),
            ("ottla_producer_retries_total", stats.retries),
            ("ottla_producer_requests_total", stats.requests),
            ("ottla_producer_sent_bytes_total", stats.bytes_sent),
            ("ottla_producer_received_bytes_total", stats.bytes_received),
            ("ottla_producer_faults_total", stats.faults),
        ] {
            counter!(name, labels.iter()).absolute(value);
        }
        for (name, value) in [
            ("ottla_producer_pending_records", stats.pending_records as f64),
            ("ottla_producer_buffered_bytes", stats.buffered_bytes as f64),
            (
                "ottla_producer_longest_wait_seconds",
                stats.longest_wait.unwrap_or_default().as_secs_f64(),
            ),
        ] {
            gauge!(name, labels.iter()).set(value);
        }
    }
}

/// The task ends with the producer, whose last figures must not stay up as if it still ran.
impl Drop for Publisher {
    fn drop(&mut self) {
        self.publish();
    }
}
