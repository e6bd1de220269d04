//! A long-lived process that answers requests, one JSON object a line, in any order.

use std::collections::HashMap;
use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::process::Process;

/// Above every time limit inside the tools, whose own errors say more.
const TIMEOUT: Duration = Duration::from_secs(600);

type Waiting = Mutex<HashMap<u64, oneshot::Sender<Reply>>>;

#[derive(Debug, Deserialize)]
struct Reply {
    id: u64,
    #[serde(default)]
    result: Value,
    error: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Tool {
    process: Process,
    requests: mpsc::Sender<String>,
    /// Owned by the thread that reads replies, so that every caller wakes when the process ends.
    waiting: std::sync::Weak<Waiting>,
    next_id: AtomicU64,
}

impl Tool {
    pub(crate) fn spawn(name: &str, command: &mut Command) -> Result<Arc<Self>> {
        let owned = Arc::new(Waiting::default());
        let waiting = Arc::downgrade(&owned);
        let process = Process::spawn(name, command, move |line| {
            match serde_json::from_str::<Reply>(&line) {
                Ok(reply) => {
                    if let Some(caller) = owned.lock().expect("no holder panics").remove(&reply.id)
                    {
                        let _ = caller.send(reply);
                    }
                }
                Err(_) => eprintln!("{line}"),
            }
        })?;
        let mut stdin = process.stdin()?;
        let (requests, queue) = mpsc::channel::<String>();
        std::thread::spawn(move || {
            queue.iter().try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        Ok(Arc::new(Self { process, requests, waiting, next_id: AtomicU64::new(0) }))
    }

    /// Sends a request at once; the reply can be awaited or ignored.
    fn request(&self, op: &str, args: Value) -> oneshot::Receiver<Reply> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (caller, reply) = oneshot::channel();
        if let Some(waiting) = self.waiting.upgrade() {
            waiting.lock().expect("no holder panics").insert(id, caller);
            let _ =
                self.requests.send(format!("{}\n", json!({ "id": id, "op": op, "args": args })));
        }
        reply
    }

    /// For destructors, which cannot wait.
    pub(crate) fn tell(&self, op: &str, args: Value) {
        drop(self.request(op, args));
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, op: &str, args: Value) -> Result<T> {
        let reply = tokio::time::timeout(TIMEOUT, self.request(op, args))
            .await
            .map_err(|_| anyhow!("{op}: no answer in {TIMEOUT:?}:\n{}", self.process.last_words()))?
            .map_err(|_| anyhow!("{op}: the tool has ended:\n{}", self.process.last_words()))?;
        if let Some(error) = reply.error {
            bail!("{op}: {error}");
        }
        serde_json::from_value(reply.result).with_context(|| format!("{op}: unexpected answer"))
    }
}

/// Settings as the tools take them.
pub(crate) fn settings(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().copied().collect()
}
