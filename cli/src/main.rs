//! `countersign`: the services, the commands that drive and oversee them, and the demo.

mod access;
mod card;
mod clients;
mod commands;
mod decision;
mod demo;
mod keyboard;
mod local;
mod output;
mod playwright;
mod signals;
mod telemetry;
mod terms;
mod tokens;
mod vault;

use std::process::ExitCode;

use clap::Parser;
use countersign_client::{Failure, Result};
use tracing::Instrument;

use crate::commands::{Cli, Command, Context};
use crate::output::{Exit, Output};

fn main() -> ExitCode {
    if let Some(code) = countersign_host::serve_as_pdf_reader() {
        return code;
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return Output::usage(&error).into(),
    };
    let out = Output::new(cli.json);
    let ended = run(cli, &out);
    out.finish(ended).into()
}

fn run(cli: Cli, out: &Output) -> Result<Exit> {
    let service = cli.command.service_name();
    let _telemetry = telemetry::start(service, cli.json);
    let mut builder = match service.is_some() || matches!(cli.command, Command::Demo(_)) {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build();
    let runtime = runtime.map_err(|error| Failure::internal(format!("Cannot start: {error}.")))?;

    let context = Context {
        out,
        access: access::Access::new(cli.access)?,
    };
    // One trace for a short command. What runs for long starts one for each call that it serves.
    let is_short = service.is_none() && !matches!(cli.command, Command::Mcp(_));
    let span = if is_short {
        tracing::info_span!("command")
    } else {
        tracing::Span::none()
    };
    countersign_proto::trace::adopt(&span, &std::env::var("TRACEPARENT").unwrap_or_default());
    runtime.block_on(async { signals::survive_file_size_limit() })?;
    let ended = runtime.block_on(Box::pin(cli.command.run(&context)).instrument(span));
    // A read of standard input cannot be interrupted, so the wait for blocking work is bounded.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    match ended {
        Err(failure) if service.is_some() && telemetry::logs_are_json() && !out.is_json() => {
            tracing::error!(reason = failure.reason().name(), "{failure}");
            Ok(Exit::Failed)
        }
        ended => ended,
    }
}
