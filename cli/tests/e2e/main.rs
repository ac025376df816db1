//! End-to-end tests: the real binary as broker, host, command line and MCP server, real Chromium,
//! and sites that record what reaches them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod harness;

mod approvals;
mod attached;
mod bad_input;
mod cards;
mod chaos;
mod command_line;
mod config_mistakes;
mod console;
mod damage;
mod demo;
mod django;
mod drop_in;
mod files;
mod first_visits;
mod fleet;
mod intranet;
mod killed_host;
mod mcp;
mod mcp_clients;
mod operations;
mod pdfs;
mod recovery;
mod remote_mcp;
mod remote_vault;
mod replicas;
mod scripts;
mod secrets;
mod telemetry;
mod unprivileged;
