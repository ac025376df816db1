//! The console's files, embedded in the binary.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../console/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "api.js",
    "clock.js",
    "csv.js",
    "dom.js",
    "gist.js",
    "icon.svg",
    "icons.js",
    "index.html",
    "main.js",
    "notifications.js",
    "parts.js",
    "passkeys.js",
    "shell.js",
    "standing.js",
    "styles/base.css",
    "styles/grants.css",
    "styles/inbox.css",
    "styles/lists.css",
    "styles/parts.css",
    "styles/session.css",
    "views/approval.js",
    "views/audit.js",
    "views/controls.js",
    "views/evidence.js",
    "views/fields.js",
    "views/files.js",
    "views/grants.js",
    "views/help.js",
    "views/hosts.js",
    "views/inbox.js",
    "views/preview.js",
    "views/receipt.js",
    "views/screen.js",
    "views/session.js",
    "views/sessions.js",
    "views/sign-in.js",
    "views/steering.js",
    "views/story.js",
    "views/terms.js",
    "views/timeline.js",
    "views/together.js",
    "views/write.js",
    "visit.html",
    "visit.js",
    "waiting.js",
];

pub async fn serve(uri: Uri) -> Response {
    let wanted = match uri.path() {
        "/" => "index.html",
        path => path.trim_start_matches('/'),
    };
    let Some((path, content)) = FILES.iter().find(|(path, _)| *path == wanted) else {
        return (StatusCode::NOT_FOUND, "The console has no such page.").into_response();
    };
    let media_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, media_type)], *content).into_response()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_file_that_a_browser_could_need_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("console");
        let mut waiting = vec![root.clone()];
        while let Some(path) = waiting.pop() {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            match std::fs::read_dir(&path) {
                Ok(entries) => waiting.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => assert!(
                    name.ends_with(".d.ts") || FILES.iter().any(|(file, _)| *file == name),
                    "{name}"
                ),
            }
        }
    }
}
