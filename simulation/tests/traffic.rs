//! Watches all requests of a run: for storms, for a digest, and for the trace.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
};

use ottla_testkit::{Cluster, Received, protocol::Request};
use tokio::{
    runtime::Handle,
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{clock::Clock, dice::ms};

/// No run needs this many requests within one second, with or without faults.
const STORM: u32 = 3000;

#[derive(Default)]
struct Heard {
    digest: DefaultHasher,
    total: u32,
    /// The present second of the run, and the requests in it.
    second: (u64, u32),
}

#[derive(Clone)]
pub(crate) struct Traffic {
    clock: Clock,
    heard: Arc<Mutex<Heard>>,
    storm: Arc<Notify>,
}

impl Traffic {
    pub(crate) fn watch(cluster: &Cluster, clock: &Clock) -> Self {
        let traffic = Self { clock: clock.clone(), heard: Arc::default(), storm: Arc::default() };
        let listener = traffic.clone();
        let listen = move |request: &Received| {
            listener.hear(request);
            false
        };
        cluster.on_any().always().when(listen).observe();
        traffic
    }

    fn hear(&self, request: &Received) {
        self.clock.print(|| format!("  > {request:?}"));
        let (mut heard, now) = (self.heard.lock().unwrap(), self.clock.now());
        (now, request.connection, request.api_key).hash(&mut heard.digest);
        heard.total += 1;
        let earlier = if heard.second.0 == now.as_secs() { heard.second.1 } else { 0 };
        heard.second = (now.as_secs(), earlier + 1);
        if earlier == STORM {
            self.storm.notify_one();
        }
    }

    /// Plays a run, and gives a digest of every request's time, connection and kind. It panics if
    /// requests come in a tight loop, or the run does not end.
    pub(crate) async fn during(self, run: impl Future<Output = ()>) -> String {
        tokio::select! {
            biased;
            () = self.storm.notified() => panic!("requests come in a tight loop at {:?}", self.clock.now()),
            ended = timeout(ms(300_000), run) => ended.expect("a client never closed"),
        }
        let heard = self.heard.lock().unwrap();
        format!("{} requests with digest {:x}", heard.total, heard.digest.finish())
    }
}

pub(crate) fn print_replies<R: Request>(cluster: &Cluster, clock: &Clock) {
    let clock = clock.clone();
    cluster.on::<R>().always().rewrite(move |_, reply| clock.print(|| format!("  < {reply:?}")));
}

/// What clients have left behind, once all of them have closed.
pub(crate) async fn leftovers(cluster: &Cluster) -> [(&'static str, usize); 2] {
    // A broker may still hold a request of a client that has gone.
    sleep(ms(10_000)).await;
    // One task is the cluster's timer.
    let tasks = Handle::current().metrics().num_alive_tasks() - 1;
    [("connections", cluster.connections().len()), ("tasks", tasks)]
}
