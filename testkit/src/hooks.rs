//! The installed hooks, and what they do to a request. [`Rule`](crate::Rule) makes them.

use std::{
    any::Any,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use ottla_protocol::{ErrorCode, Request};
use tokio::sync::{Notify, mpsc};

use crate::{
    Received,
    sync::{lock, wait_for},
};

pub(crate) type Filter = Box<dyn FnMut(&Received) -> bool + Send>;
type Edit = Box<dyn FnMut(&dyn Any, &mut dyn Any) + Send>;

pub(crate) enum Action {
    Observe,
    Hold(Arc<Gate>),
    Delay(Duration),
    Fail(ErrorCode),
    Throttle(Duration),
    Disconnect,
    Ignore,
    HoldReply(Arc<Gate>),
    DelayReply(Duration),
    Rewrite(Rewrite),
    /// Closes the connection after this many bytes of the reply.
    CutReply(usize),
}

#[derive(Default)]
pub(crate) struct Gate {
    open: AtomicBool,
    signal: Notify,
}

impl Gate {
    pub(crate) fn open(&self) {
        self.open.store(true, SeqCst);
        self.signal.notify_waiters();
    }

    pub(crate) async fn opened(&self) {
        wait_for(&self.signal, || self.open.load(SeqCst).then_some(())).await;
    }
}

pub(crate) struct Rewrite(Mutex<Edit>);

impl Rewrite {
    pub(crate) fn new<R: Request>(
        mut edit: impl FnMut(&R, &mut R::Response) + Send + 'static,
    ) -> Self {
        Self(Mutex::new(Box::new(move |request, response| {
            if let Some((request, response)) = request.downcast_ref().zip(response.downcast_mut()) {
                edit(request, response);
            }
        })))
    }

    pub(crate) fn apply(&self, request: &dyn Any, response: &mut dyn Any) {
        lock(&self.0)(request, response);
    }
}

/// What a hook does and how often it has. The test's handle and requests in progress share it, so it
/// outlives the hook's removal.
pub(crate) struct Effect {
    pub(crate) action: Action,
    pub(crate) count: AtomicUsize,
    pub(crate) removed: AtomicBool,
    pub(crate) fired: mpsc::UnboundedSender<Received>,
}

impl Effect {
    fn fire(&self, received: &Received) {
        self.count.fetch_add(1, SeqCst);
        // Nobody listens once the test has dropped the hook's handle.
        let _ = self.fired.send(received.clone());
    }

    /// Tells the test that a hold or delay has caught a request, and then waits it out.
    pub(crate) async fn fire_and(&self, received: &Received, wait: impl Future<Output = ()>) {
        self.fire(received);
        wait.await;
    }

    fn waits(&self) -> bool {
        use Action::{Delay, DelayReply, Hold, HoldReply};
        matches!(self.action, Hold(_) | Delay(_) | HoldReply(_) | DelayReply(_))
    }
}

/// What the hooks do to one request, oldest hook first.
pub(crate) struct Actions {
    pub(crate) received: Received,
    pub(crate) list: Vec<Arc<Effect>>,
}

impl Actions {
    /// Tells the test of the actions that do not wait, now that they have had their effect.
    pub(crate) fn finish<T>(&self, outcome: T) -> T {
        self.list.iter().filter(|effect| !effect.waits()).for_each(|e| e.fire(&self.received));
        outcome
    }
}

pub(crate) struct Installed {
    pub(crate) filters: Vec<Filter>,
    /// `None` for always.
    pub(crate) remaining: Option<usize>,
    pub(crate) effect: Arc<Effect>,
}

#[derive(Default)]
pub(crate) struct Hooks(Mutex<Vec<Installed>>);

impl Hooks {
    pub(crate) fn install(&self, hook: Installed) {
        lock(&self.0).push(hook);
    }

    pub(crate) fn clear(&self) {
        // Dropped after the lock is released, since a hook's closures may own anything.
        let hooks = std::mem::take(&mut *lock(&self.0));
        drop(hooks);
    }

    pub(crate) fn take(&self, received: Received) -> Actions {
        let mut hooks = lock(&self.0);
        let spent =
            |hook: &mut Installed| hook.remaining == Some(0) || hook.effect.removed.load(SeqCst);
        let spent: Vec<_> = hooks.extract_if(.., spent).collect();
        let mut list = Vec::new();
        let mut counted = false;
        for hook in hooks.iter_mut() {
            if (counted && hook.remaining.is_some())
                || !hook.filters.iter_mut().all(|filter| filter(&received))
            {
                continue;
            }
            if let Some(remaining) = &mut hook.remaining {
                *remaining -= 1;
                counted = true;
            }
            list.push(hook.effect.clone());
        }
        drop((hooks, spent));
        Actions { received, list }
    }
}
