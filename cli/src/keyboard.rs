//! Answers from the person at the terminal.

use std::io::{BufRead, IsTerminal, Read};
use std::time::Duration;

use countersign_client::{Failure, Result};
use tokio::sync::mpsc;

/// The longest value that is read from standard input.
const MOST_BYTES: u64 = 1 << 20;
const READING_TIME: Duration = Duration::from_millis(600);

/// Lines of standard input, which can be awaited beside other things.
pub struct Keyboard(mpsc::Receiver<String>);

impl Keyboard {
    pub fn new() -> Self {
        let (lines, receiver) = mpsc::channel(64);
        std::thread::spawn(move || {
            std::io::stdin()
                .lock()
                .lines()
                .map_while(std::io::Result::ok)
                .try_for_each(|line| lines.blocking_send(line))
        });
        Self(receiver)
    }

    /// The next line, or `None` at the end of input. What a person typed before they could read the
    /// question answers nothing.
    pub async fn answer(&mut self) -> Option<String> {
        if std::io::stdin().is_terminal() {
            tokio::time::sleep(READING_TIME).await;
            // This drops a line that is only half typed.
            let _ =
                rustix::termios::tcflush(std::io::stdin(), rustix::termios::QueueSelector::IFlush);
            while self.0.try_recv().is_ok() {}
        }
        self.0.recv().await.map(|line| line.trim().to_owned())
    }
}

pub fn is_yes(answer: &str) -> bool {
    answer.eq_ignore_ascii_case("y") || answer.eq_ignore_ascii_case("yes")
}

/// A value that must stay out of the shell's history: typed unseen at a terminal, or else all of
/// standard input but its last line break.
pub fn confidential(prompt: &str) -> Result<String> {
    let unreadable = |error| {
        Failure::invalid(format!(
            "Cannot read the value from standard input: {error}."
        ))
    };
    if std::io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("{prompt}: ")).map_err(unreadable);
    }
    let mut value = String::new();
    if std::io::stdin()
        .take(MOST_BYTES + 1)
        .read_to_string(&mut value)
        .map_err(unreadable)? as u64
        > MOST_BYTES
    {
        return Err(Failure::invalid(
            "Standard input holds more than 1 MiB. Pass only the value.",
        ));
    }
    let line = value
        .strip_suffix('\n')
        .map(|line| line.strip_suffix('\r').unwrap_or(line));
    Ok(line.unwrap_or(&value).to_owned())
}
