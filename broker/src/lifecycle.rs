//! The stages in which the broker stops, and the tasks that it waits for.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Lifecycle {
    /// Ends streams and waits, and refuses new calls.
    pub stopping: CancellationToken,
    /// Ends the host links and the sessions' tasks, once running actions have had time to finish.
    pub halt: CancellationToken,
    pub tasks: TaskTracker,
}

impl Lifecycle {
    pub fn spawn_until_stopping(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks
            .spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    pub fn spawn_until_halt(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks
            .spawn(self.halt.clone().run_until_cancelled_owned(task));
    }
}
