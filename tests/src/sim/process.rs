//! One run of a program on a simulated machine: tasks that freeze together and die together.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

#[derive(Clone, Default)]
pub struct Process(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    dead: bool,
    paused: bool,
    /// Tasks that were woken during a pause.
    frozen: Vec<Waker>,
    tasks: Vec<AbortHandle>,
}

impl Process {
    /// Runs `task` as part of this process.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = tokio::spawn(self.clone().supervise(task));
        let mut state = self.0.lock();
        if state.dead {
            task.abort();
        }
        if state.tasks.len() == state.tasks.capacity() {
            state.tasks.retain(|task| !task.is_finished());
        }
        state.tasks.push(task.abort_handle());
    }

    /// Polls `task` only while the process runs.
    pub async fn supervise<T>(self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        poll_fn(|context| {
            let mut state = self.0.lock();
            if state.paused {
                state.frozen.push(context.waker().clone());
            }
            if state.paused || state.dead {
                return Poll::Pending;
            }
            drop(state);
            task.as_mut().poll(context)
        })
        .await
    }

    /// Like SIGSTOP. Timers that come due meanwhile all fire on [`resume`](Self::resume).
    pub fn pause(&self) {
        self.0.lock().paused = true;
    }

    pub fn resume(&self) {
        let mut state = self.0.lock();
        state.paused = false;
        state.frozen.drain(..).for_each(Waker::wake);
    }

    /// Like SIGKILL: no task takes another step.
    pub fn kill(&self) {
        let mut state = self.0.lock();
        (state.dead, state.paused) = (true, false);
        state.frozen.clear();
        state.tasks.drain(..).for_each(|task| task.abort());
    }

    pub fn is_dead(&self) -> bool {
        self.0.lock().dead
    }

    pub fn is_paused(&self) -> bool {
        self.0.lock().paused
    }
}
