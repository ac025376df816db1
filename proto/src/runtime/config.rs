//! Reads the TOML configuration file, of which broker and host each take their own tables.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::Failure;
use crate::text::{clip, printable};

const MAX_BYTES: u64 = 1 << 20;

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    parse(&read_text(path)?, &path.display().to_string())
}

/// The text of a configuration file that sets something.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    let text = decode(path)?;

    // An editor or a full disk can leave a file empty, and the defaults allow the whole web.
    if parse::<toml::Table>(&text, &path.display().to_string())?.is_empty() {
        return Err(Failure::invalid(format!(
            "{} is empty. To mean the defaults, write [profiles.default] in it.",
            path.display()
        )));
    }
    Ok(text)
}

/// The text of a configuration file in any format.
#[doc(hidden)]
pub fn decode(path: &Path) -> Result<String, Failure> {
    let refuse = |why: &str| {
        let path = path.display();
        Failure::invalid(format!("Cannot read the configuration {path}: {why}."))
    };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error.to_string()))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(refuse("it is larger than 1 MiB"));
    }
    let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
        return Err(refuse("it is not Unicode text. Save it as UTF-8"));
    };
    Ok(text.into_owned())
}

/// Parses `text`; an error names `source` and the line.
pub fn parse<T: DeserializeOwned>(text: &str, source: &str) -> Result<T, Failure> {
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let index = before.unwrap_or_default().matches('\n').count();
        let line = text.lines().nth(index).unwrap_or_default().trim();

        let line = printable(&clip(&without_credentials(line), 200));
        let why = printable(error.message());
        Failure::invalid(format!("{source}, line {}: {why}\n    {line}", index + 1))
    })
}

/// The line up to a URL that may hold a password.
fn without_credentials(line: &str) -> String {
    match line.split_once("://") {
        Some((start, rest)) if rest.contains('@') || rest.contains("password=") => {
            format!("{start}://…")
        }
        _ => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        name: String,
    }

    #[test]
    fn a_file_saved_on_windows_means_the_same() {
        let text = "\u{feff}# note\r\nname = \"Zoë\"\r\n";
        for bytes in [
            text.as_bytes().to_vec(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read::<Sample>(file.path()).unwrap().name, "Zoë");
        }
    }

    #[test]
    fn an_unknown_key_names_its_line() {
        let failure = parse::<Sample>("name = \"a\"\n\nnmae = 1\n", "f.toml").unwrap_err();
        assert_eq!(
            failure.message,
            "f.toml, line 3: unknown field `nmae`, expected `name`\n    nmae = 1"
        );
    }
}
