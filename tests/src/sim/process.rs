//! One run of a program on a simulated machine: tasks that freeze together and die together.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tracing::Span;

/// Steps at one instant after which a process is taken to be spinning, which would stop time for good.
const MOST_STEPS_AT_ONCE: u32 = 2_000_000;

#[derive(Clone, Default)]
pub struct Process(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    dead: bool,
    paused: bool,
    pauses: u32,
    /// Tasks that were woken during a pause.
    frozen: Vec<Waker>,
    tasks: Vec<AbortHandle>,
    /// Labels its log lines.
    span: Option<Span>,
    panic: Option<String>,
    steps: u32,
    counting_since: Option<Instant>,
}

impl Process {
    pub fn named(name: &str) -> Self {
        let span = Some(tracing::error_span!(parent: None, "node", name)).filter(|span| !span.is_disabled());
        Self(Arc::new(Mutex::new(State { span, ..State::default() })))
    }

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

    /// Polls `task` only while the process runs. A panic kills the process, as in a release build.
    pub async fn supervise(self, task: impl Future<Output = ()>) {
        let mut task = pin!(task);
        poll_fn(|context| {
            let mut state = self.0.lock();
            if state.paused {
                state.frozen.push(context.waker().clone());
            }
            if state.paused || state.dead {
                return Poll::Pending;
            }
            let (span, is_spinning) = (state.span.clone(), state.is_spinning());
            drop(state);
            let _entered = span.map(Span::entered);
            let step = AssertUnwindSafe(|| {
                assert!(!is_spinning, "the node is busy for ever without waiting");
                task.as_mut().poll(context)
            });
            catch_unwind(step).unwrap_or_else(|panic| {
                self.0.lock().panic = Some(super::panic_message(&*panic));
                self.kill();
                Poll::Ready(())
            })
        })
        .await
    }

    /// Like SIGSTOP. Timers that come due meanwhile all fire on [`resume`](Self::resume).
    pub fn pause(&self) {
        let mut state = self.0.lock();
        (state.paused, state.pauses) = (!state.dead, state.pauses + 1);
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

    /// How many times it has been paused.
    pub fn pauses(&self) -> u32 {
        self.0.lock().pauses
    }

    pub fn panic(&self) -> Option<String> {
        self.0.lock().panic.clone()
    }
}

impl State {
    fn is_spinning(&mut self) -> bool {
        self.steps += 1;
        self.steps.is_multiple_of(MOST_STEPS_AT_ONCE)
            && self.counting_since.replace(Instant::now()) == Some(Instant::now())
    }
}
