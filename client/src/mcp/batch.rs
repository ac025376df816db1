//! `browser_batch`: several calls in one, each checked and approved as if it came alone.

use super::answer::Answer;
use super::tools::{self, Batch, BatchStep, Call};
use super::turn::{Turn, canceled};
use crate::{Failure, Result, Status};

const MOST_STEPS: usize = 20;

impl Batch {
    pub fn calls(&self) -> Result<Vec<Call>> {
        if !(1..=MOST_STEPS).contains(&self.steps.len()) {
            return Err(Failure::invalid(format!(
                "A batch has from 1 to {MOST_STEPS} steps."
            )));
        }

        let parse = |(step, number): (&BatchStep, usize)| {
            let call = tools::parse(&step.tool, step.arguments.clone().unwrap_or_default());
            let why = match call.unwrap_or_else(|| Err(tools::unknown(&step.tool))) {
                Ok(call @ (Call::Batch(_) | Call::Continue(_) | Call::Help(_))) => {
                    format!("Call {} by itself.", call.tool())
                }
                Ok(call) => return Ok(call),
                Err(failure) => failure.message,
            };
            Err(Failure::invalid(format!(
                "No step ran, since step {number} is wrong. {why}"
            )))
        };
        self.steps.iter().zip(1..).map(parse).collect()
    }
}

impl Turn<'_> {
    /// Once a step has begun it gives an answer and no error, since an error says that nothing ran.
    pub async fn batch(&self, batch: &Batch) -> Result<Answer> {
        let calls = batch.calls()?;
        (calls.iter()).try_for_each(|call| self.server.offers(call.tool()))?;

        let mut answer = Answer::default();
        for (done, call) in calls.iter().enumerate() {
            let (number, total) = (done + 1, calls.len());
            let ran = match self.context.ct.is_cancelled() {
                true => Err(canceled()),
                false => self.run(call).await,
            };
            let heading = format!("Step {number} of {total}, {}:", call.tool());
            answer = answer.say(heading).then(self.or_refusal(ran).await);

            if answer.status_name() != Status::Succeeded.as_str() {
                let news = format!(
                    "The batch stopped at step {number} of {total}. The steps before it are done, so do not \
                     send them again. No later step ran, or will run by itself."
                );
                return Ok(answer.say(news).fact("steps_done", done));
            }
        }
        Ok(answer
            .status(Status::Succeeded)
            .fact("steps_done", calls.len()))
    }
}
