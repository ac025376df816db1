//! Reads the text of a PDF in a process of its own, with little memory and time.
//!
//! A PDF comes from a site. One that makes the parser panic, overflow its stack, loop or inflate a
//! stream without end costs that process, and never the host.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::OnceLock;

use pdf_extract::{Document, Object, ObjectId, PlainTextOutput};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;

use crate::timing;

const ARGUMENT: &str = "--read-pdf-from-stdin";
const MEMORY_BYTES: u64 = 768 << 20;
const TEXT_BYTES: u64 = 1 << 20;
const END_OF_PAGE: char = '\u{c}';
const UNREADABLE_PAGE: &str = "(This page could not be read.)";
/// The reader's exit code for a file that needs a password.
const LOCKED: u8 = 3;

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
static READERS: Semaphore = Semaphore::const_new(2);

pub(crate) struct Text {
    pub pages: Vec<String>,
    /// Why that is not the whole text, as the end of a sentence.
    pub shortfall: Option<&'static str>,
}

/// A program that runs a host calls this first in `main`, and exits with the code if it gets one:
/// the host has then started it to read a PDF. Without that call, a PDF is only a file.
pub fn serve_as_pdf_reader() -> Option<ExitCode> {
    if std::env::args_os().nth(1).is_some_and(|it| it == ARGUMENT) {
        return Some(read_standard_input().unwrap_or(ExitCode::FAILURE));
    }

    // The link still leads to this program once an upgrade has replaced its file.
    let own = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
    let _ = PROGRAM.set(own.or_else(|| std::env::current_exe().ok())?);
    None
}

/// `None` if the file is no PDF.
pub(crate) async fn read(path: &Path) -> Option<Text> {
    // The browser wrote this folder, so a link in it must not lead to the host's own files.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut start = [0; 64];
    file.read_at(&mut start, 0).ok()?;
    if !start.trim_ascii_start().starts_with(b"%PDF-") {
        return None;
    }

    let mut output = Vec::new();
    let reading = tokio::time::timeout(timing::PDF_TIMEOUT, run_reader(file, &mut output));
    let shortfall = match reading.await {
        Ok(Ok(shortfall)) => shortfall,
        Ok(Err(error)) => {
            tracing::warn!(%error, "the reader of PDFs did not run");
            Some("this host could not start its reader")
        }
        Err(_) => Some("reading it took too long"),
    };

    // A page without its end may stop in the middle of a secret, which would not be masked.
    let output = String::from_utf8_lossy(&output);
    let mut pages: Vec<_> = output.split(END_OF_PAGE).map(str::to_owned).collect();
    pages.pop();
    Some(Text { pages, shortfall })
}

async fn run_reader(file: File, output: &mut Vec<u8>) -> io::Result<Option<&'static str>> {
    let program = PROGRAM.get().ok_or(io::ErrorKind::Unsupported)?;
    let _turn = READERS.acquire().await;
    let mut reader = tokio::process::Command::new(program)
        .arg(ARGUMENT)
        .env_clear()
        .stdin(file)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;

    let text = reader.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut text = text.take(TEXT_BYTES);
    while text.read_buf(output).await? > 0 {}
    if text.limit() == 0 {
        return Ok(Some("it has more text than is read"));
    }
    Ok(match reader.wait().await?.code() {
        Some(0) => None,
        Some(code) if code == i32::from(LOCKED) => Some("it needs a password"),
        _ => Some("it is damaged, or too complex to read"),
    })
}

fn read_standard_input() -> io::Result<ExitCode> {
    // The limit on time is for a reader whose host has died.
    for (resource, most) in [
        (Resource::Data, MEMORY_BYTES),
        (Resource::Cpu, 2 * timing::PDF_TIMEOUT.as_secs()),
        (Resource::Core, 0),
        (Resource::Fsize, 0),
        (Resource::Nofile, 0),
    ] {
        let (current, maximum) = (Some(most), Some(most));
        // It fails only where the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }

    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let mut document = Document::load_mem(bytes.trim_ascii_start()).map_err(io::Error::other)?;
    if document.is_encrypted() && document.decrypt("").is_err() {
        return Ok(LOCKED.into());
    }

    spell_out_widths(&mut document);

    let (pages, mut output) = (document.get_pages(), io::stdout());
    for &number in pages.keys() {
        let text = page_text(&document, number).unwrap_or_else(|| UNREADABLE_PAGE.into());
        write!(output, "{}{END_OF_PAGE}", text.replace(END_OF_PAGE, " "))?;
        output.flush()?;
    }
    Ok(u8::from(pages.is_empty()).into())
}

/// The parser panics on what it does not know, such as some fonts. The other pages may be sound.
fn page_text(document: &Document, number: u32) -> Option<String> {
    let mut text = String::new();
    let read = AssertUnwindSafe(|| {
        pdf_extract::output_doc_page(document, &mut PlainTextOutput::new(&mut text), number)
    });
    catch_unwind(read).ok()?.ok()?;
    Some(text)
}

/// The parser misreads a range in a font's table of widths, as Chromium writes them, and then puts
/// spaces within words and numbers.
fn spell_out_widths(document: &mut Document) {
    let mut elsewhere = Vec::new();
    for object in document.objects.values_mut() {
        spell_out_within(object, &mut elsewhere);
    }

    for id in elsewhere {
        if let Ok(Object::Array(table)) = document.get_object_mut(id) {
            *table = without_ranges(table);
        }
    }
}

/// A table that is an object of its own is only noted.
fn spell_out_within(object: &mut Object, elsewhere: &mut Vec<ObjectId>) {
    match object {
        Object::Dictionary(font) if font.has(b"CIDSystemInfo") => match font.get_mut(b"W") {
            Ok(Object::Array(table)) => *table = without_ranges(table),
            Ok(Object::Reference(id)) => elsewhere.push(*id),
            _ => {}
        },
        Object::Dictionary(entries) => {
            (entries.iter_mut()).for_each(|(_, it)| spell_out_within(it, elsewhere));
        }
        Object::Array(items) => (items.iter_mut()).for_each(|it| spell_out_within(it, elsewhere)),
        _ => {}
    }
}

/// Turns each `first last width` into `first [width …]`.
fn without_ranges(mut table: &[Object]) -> Vec<Object> {
    let mut listed = Vec::new();
    loop {
        table = match table {
            [
                Object::Integer(first),
                Object::Integer(last),
                width,
                rest @ ..,
            ] => {
                let glyphs = (*first..=*last).take(u16::MAX.into());
                let widths = glyphs.map(|_| width.clone()).collect();
                listed.extend([Object::Integer(*first), Object::Array(widths)]);
                rest
            }
            [first, widths, rest @ ..] => {
                listed.extend([first.clone(), widths.clone()]);
                rest
            }
            _ => return listed,
        };
    }
}
