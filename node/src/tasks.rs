//! The tasks of one node, kept together so that they can all be stopped at once.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::host::Machine;

pub struct Tasks {
    machine: Arc<dyn Machine>,
    /// `None` once stopped.
    running: Mutex<Option<JoinSet<()>>>,
}

impl Tasks {
    pub fn new(machine: Arc<dyn Machine>) -> Self {
        Self { machine, running: Mutex::new(Some(JoinSet::new())) }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.machine.supervise(Box::pin(task));
        let mut running = self.running.lock();
        let Some(running) = running.as_mut() else { return };
        while let Some(ended) = running.try_join_next() {
            // Release builds abort on a panic. In tests it must not pass unseen.
            if let Err(Ok(panic)) = ended.map_err(|error| error.try_into_panic()) {
                std::panic::resume_unwind(panic);
            }
        }
        running.spawn(task);
    }

    pub fn stop(&self) {
        let running = self.running.lock().take();
        drop(running);
    }
}

/// Lets the tasks that are ready go first. Unlike tokio's yield, it does not wait for a poll of the sockets.
#[inline]
pub async fn after_ready_tasks() {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return std::task::Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await;
}
