//! Everything that the command line prints. Each piece of text is made printable on its way in, so
//! neither a page nor an agent can steer the terminal.

use std::cell::Cell;
use std::fmt::{Display, Write as _};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use countersign_client::{Failure, Reason, Result, may_have_run};
use countersign_proto::text::printable;
use serde_json::{Value, json};

pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARY: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const COMMAND: Style = AnsiColor::Cyan.on_default();

/// How the process ends. The numbers are part of the interface.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    AwaitingApproval = 3,
    Unknown = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// One line of output, whose only escape sequences are its own styles.
#[derive(Default)]
pub struct Line(String);

pub fn plain(text: impl Display) -> Line {
    Line::default().plain(text)
}

pub fn styled(style: Style, text: impl Display) -> Line {
    Line::default().styled(style, text)
}

impl Line {
    pub fn plain(self, text: impl Display) -> Self {
        self.styled(Style::new(), text)
    }

    pub fn styled(mut self, style: Style, text: impl Display) -> Self {
        let text = printable(&text.to_string().replace('\t', "    "));
        let _ = write!(self.0, "{style}{text}{style:#}");
        self
    }

    #[cfg(test)]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn then(mut self, more: Self) -> Self {
        self.0.push_str(&more.0);
        self
    }
}

/// Standard output holds either text or, with `--json`, only JSON. Remarks go to standard error.
pub struct Output {
    json: bool,
    /// The first error of writing to standard output.
    broken: Cell<Option<ErrorKind>>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            broken: Cell::new(None),
        }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Whether nobody reads any more, so that a command that follows something should stop.
    pub fn is_closed(&self) -> bool {
        self.broken.get().is_some()
    }

    /// Prints a line of text, unless JSON was asked for.
    pub fn line(&self, line: Line) {
        if !self.json {
            self.write(&format!("{}\n", line.0));
        }
    }

    pub fn lines(&self, lines: impl IntoIterator<Item = Line>) {
        lines.into_iter().for_each(|line| self.line(line));
    }

    /// Prints a line without a style, unless JSON was asked for.
    pub fn say(&self, text: impl Display) {
        self.line(plain(text));
    }

    pub fn blank(&self) {
        self.line(Line::default());
    }

    /// Prints several lines of text, unless JSON was asked for.
    pub fn text(&self, text: &str) {
        text.lines().for_each(|line| self.line(plain(line)));
    }

    /// Prints rows under a heading, in columns. The last column may be of any width.
    pub fn table<const N: usize>(
        &self,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let escape = |row: [String; N]| row.map(|cell| printable(&cell));
        let rows: Vec<_> = rows.into_iter().map(escape).collect();
        if rows.is_empty() {
            return self.line(styled(FAINT, "There are none."));
        }
        let heading = heading.map(str::to_owned);
        let widths: [usize; N] = std::array::from_fn(|column| {
            let cells = rows.iter().chain([&heading]).map(|row| &row[column]);
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        });
        let join = |row: &[String; N]| {
            let columns = row.iter().zip(widths);
            let cells = columns.map(|(cell, width)| format!("{cell:width$}  "));
            cells.collect::<String>().trim_end().to_owned()
        };
        self.line(styled(FAINT, join(&heading)));
        rows.iter().for_each(|row| self.line(plain(join(row))));
    }

    /// Prints the command's JSON value, if that was asked for.
    pub fn value(&self, value: &Value) {
        if self.json {
            self.json_line(value);
        }
    }

    /// Prints one JSON value on one line, in either mode.
    pub fn json_line(&self, value: &Value) {
        self.write(&json_line(value));
    }

    /// Tells the person something that is not the command's result.
    pub fn remark(&self, line: Line) {
        let _ = writeln!(anstream::stderr(), "{}", line.0);
    }

    /// A remark in faint type.
    pub fn hint(&self, text: impl Display) {
        self.remark(styled(FAINT, text));
    }

    /// Shows a question, and leaves the cursor behind it.
    pub fn prompt(&self, line: Line) {
        let _ = write!(anstream::stderr(), "{} ", line.0);
    }

    /// Whether output that somebody wanted could not be written.
    pub fn is_lost(&self) -> bool {
        !matches!(self.broken.get(), None | Some(ErrorKind::BrokenPipe))
    }

    /// Reports how the command ended.
    pub fn finish(&self, ended: Result<Exit>) -> Exit {
        match (ended, self.broken.get()) {
            (Err(failure), _) => {
                self.error(&failure);
                if may_have_run(&failure) {
                    Exit::Unknown
                } else {
                    Exit::Failed
                }
            }
            (Ok(exit), None | Some(ErrorKind::BrokenPipe)) => exit,
            (Ok(exit), Some(kind)) => {
                let why = format!("The output is incomplete: {kind}.");
                self.remark(styled(BAD, "error: ").plain(why));
                match exit {
                    Exit::Done => Exit::Failed,
                    other => other,
                }
            }
        }
    }

    /// Reports a command line that could not be parsed, or prints the help that it asked for.
    pub fn usage(error: &clap::Error) -> Exit {
        use clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand as Bare;
        let out = Self::new(std::env::args_os().any(|argument| argument == "--json"));
        if !error.use_stderr() || (error.kind() == Bare && !out.json) {
            let _ = error.print();
            return if error.use_stderr() {
                Exit::Usage
            } else {
                Exit::Done
            };
        }
        let message = error.render().to_string();
        let message = message.trim_start_matches("error: ").trim_end();
        out.error(&Failure::new(Reason::Invalid, message));
        Exit::Usage
    }

    fn error(&self, failure: &Failure) {
        if self.json {
            return self.json_line(&json!({ "error": failure_value(failure) }));
        }
        let mut lines = failure.message.lines();
        self.remark(styled(BAD, "error: ").plain(lines.next().unwrap_or_default()));
        lines.for_each(|line| self.remark(plain(line)));
    }

    fn write(&self, text: &str) {
        let mut stdout = anstream::stdout().lock();
        let written = stdout.write_all(text.as_bytes());
        if let Err(error) = written.and_then(|()| stdout.flush()) {
            self.broken.set(self.broken.get().or(Some(error.kind())));
        }
    }
}

pub fn failure_value(failure: &Failure) -> Value {
    json!({ "reason": failure.reason().name(), "message": failure.message, "details": failure.details })
}

/// The value and a line break. What JSON allows in a string but a terminal acts on is written as an
/// escape.
pub fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        let mut bytes = [0; 4];
        let alone = &*character.encode_utf8(&mut bytes);
        if character < '\u{7f}' || printable(alone) == alone {
            line.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(line, "\\u{unit:04x}");
            }
        }
    }
    line + "\n"
}

/// `1 order`, `2 orders`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}1m\u{202e}\u{7f}\r\né";

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(plain(HOSTILE).0, r"a\u{1b}[2J\u{9b}1m\u{202e}\u{7f}\r\né");
    }

    #[test]
    fn json_cannot_steer_the_terminal_and_keeps_its_meaning() {
        let line = json_line(&json!(HOSTILE));
        assert_eq!(line, "\"a\\u001b[2J\\u009b1m\\u202e\\u007f\\r\\né\"\n");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), HOSTILE);
    }
}
