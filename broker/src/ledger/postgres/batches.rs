//! Gathers the calls that arrive while the database is busy, so that one round serves them all.

use countersign_proto::{Failure, Reason};
use tokio::sync::{mpsc, oneshot};

/// The most calls in one round.
const BATCH: usize = 256;
const QUEUE: usize = 4096;

type Call<T, R> = (T, oneshot::Sender<Result<R, Failure>>);

pub struct Batches<T, R>(mpsc::Sender<Call<T, R>>);

impl<T: Send + 'static, R: Send + 'static> Batches<T, R> {
    /// `serve` gives an answer for each question, in their order. The task ends with this value.
    pub fn start<F>(serve: impl Fn(Vec<T>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<R>, Failure>> + Send,
    {
        let (sender, mut queue) = mpsc::channel::<Call<T, R>>(QUEUE);
        tokio::spawn(async move {
            let mut calls = Vec::new();
            while queue.recv_many(&mut calls, BATCH).await > 0 {
                let awaited = calls.drain(..).filter(|(_, caller)| !caller.is_closed());
                let (questions, mut callers): (Vec<_>, Vec<_>) = awaited.unzip();
                match serve(questions).await {
                    Ok(answers) => {
                        for (caller, answer) in callers.into_iter().zip(answers) {
                            let _ = caller.send(Ok(answer));
                        }
                    }
                    // Those behind them would else wait out one timeout for each round.
                    Err(failure) => {
                        callers.extend(
                            (0..queue.len()).filter_map(|_| Some(queue.try_recv().ok()?.1)),
                        );
                        for caller in callers {
                            let _ = caller.send(Err(failure.clone()));
                        }
                    }
                }
            }
        });
        Self(sender)
    }

    pub async fn call(&self, question: T) -> Result<R, Failure> {
        let stopped = || {
            let why = "The broker is shutting down. Try again shortly.";
            Failure::new(Reason::BrokerUnavailable, why)
        };
        let (caller, answer) = oneshot::channel();
        self.0
            .send((question, caller))
            .await
            .map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}
