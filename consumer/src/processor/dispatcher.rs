//! The lock around the [`Scheduler`], and the means to wait for a job.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use super::{
    ProcessorHandle,
    schedule::{Done, Job, Queue, Scheduler, Slot},
};

struct Inner<Q: Queue> {
    scheduler: Scheduler<Q>,
    /// Workers that wait for a permit which has not been added yet.
    idle: usize,
    /// Workers that have been given a permit, and have not come for a job yet.
    woken: usize,
    /// When the supervisor will next look at the scheduler.
    alarm: Instant,
}

pub(super) struct Dispatcher<Q: Queue> {
    /// Never held across an await or application code, nor together with the consumer's lock.
    inner: Mutex<Inner<Q>>,
    /// Each permit wakes one idle worker.
    wake_ups: Semaphore,
    alarm_moved: Notify,
    worker_idled: Notify,
    pub(super) handle: ProcessorHandle,
}

impl<Q: Queue> Dispatcher<Q> {
    pub(super) fn new(scheduler: Scheduler<Q>, handle: ProcessorHandle) -> Self {
        Self {
            inner: Mutex::new(Inner { scheduler, idle: 0, woken: 0, alarm: Instant::now() }),
            wake_ups: Semaphore::new(0),
            alarm_moved: Notify::new(),
            worker_idled: Notify::new(),
            handle,
        }
    }

    /// The clock is read under the lock, so that it never runs backwards for the scheduler.
    fn lock(&self) -> (MutexGuard<'_, Inner<Q>>, Instant) {
        let mut inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        inner.scheduler.set_paused(self.handle.is_paused());
        (inner, Instant::now())
    }

    /// Wakes a worker for each of `ready` jobs. Leaving it to one worker to wake the next would not
    /// do: tokio runs that one only when the first has yielded.
    fn unlock(&self, mut inner: MutexGuard<'_, Inner<Q>>, ready: usize, now: Instant) {
        let wake_ups = inner.idle.min(ready.saturating_sub(inner.woken));
        inner.idle -= wake_ups;
        inner.woken += wake_ups;
        let earlier = inner.scheduler.next_deadline(now).filter(|at| *at < inner.alarm);
        inner.alarm = earlier.unwrap_or(inner.alarm);
        let (stopped, braking) = (inner.scheduler.is_stopped(), inner.scheduler.is_braking());
        let brake_moved = self.handle.set_braking(braking);
        drop(inner);

        if stopped {
            self.wake_ups.close();
        }
        self.wake_ups.add_permits(wake_ups);
        if earlier.is_some() {
            self.alarm_moved.notify_one();
        }
        match (brake_moved, braking) {
            (true, true) => tracing::warn!("most handlers fail, so the processor brakes"),
            (true, false) => tracing::info!("the processor has stopped braking"),
            (false, _) => {}
        }
    }

    pub(super) fn with<T>(&self, change: impl FnOnce(&mut Scheduler<Q>, Instant) -> T) -> T {
        let (mut inner, now) = self.lock();
        let outcome = change(&mut inner.scheduler, now);
        let ready = inner.scheduler.ready(now);
        self.unlock(inner, ready, now);
        outcome
    }

    /// Hands in a worker's last job and waits for its next, which comes with the time that it
    /// started. Gives `None` once the scheduler has stopped.
    pub(super) async fn next(
        &self,
        slot: Slot,
        mut done: Option<Done<Q::Work>>,
    ) -> Option<(Job<Q::Work>, Instant)> {
        let mut was_woken = false;
        loop {
            {
                let (mut inner, now) = self.lock();
                inner.woken -= usize::from(was_woken);
                if let Some(done) = done.take() {
                    inner.scheduler.finished(slot, done, now);
                }
                if let Some(job) = inner.scheduler.start(slot, now) {
                    let ready = if inner.idle > 0 { inner.scheduler.ready(now) } else { 0 };
                    self.unlock(inner, ready, now);
                    return Some((job, now));
                }
                inner.idle += 1;
                self.unlock(inner, 0, now);
            }
            self.worker_idled.notify_one();
            self.wake_ups.acquire().await.ok()?.forget();
            was_woken = true;
        }
    }

    /// Wakes workers for the jobs that time has made ready, and says when to call it again: at
    /// `latest`, or before. [`alarm_moved`](Self::alarm_moved) tells if that becomes too late.
    pub(super) fn tick(&self, latest: Instant) -> Instant {
        let (mut inner, now) = self.lock();
        let ready = inner.scheduler.ready(now);
        let alarm = inner.scheduler.next_deadline(now).map_or(latest, |at| at.min(latest));
        inner.alarm = alarm;
        self.unlock(inner, ready, now);
        alarm
    }

    /// Waits until a worker has found no job. It remembers one that did so before the call.
    pub(super) async fn worker_idled(&self) {
        self.worker_idled.notified().await;
    }

    pub(super) async fn alarm_moved(&self) {
        self.alarm_moved.notified().await;
    }
}
