//! The page driver against real Chromium. Each test is judged by what its own website received.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod reuse;
mod rig;

mod accessibility;
mod approvals;
mod clicking;
mod codes;
mod drops;
mod emulation;
mod evidence;
mod failures;
mod files;
mod forms;
mod hooks;
mod labels;
mod lines;
mod names;
mod pictures;
mod points;
mod reading;
mod secrets;
mod selectors;
mod settling;
mod tabs;
mod takeover;
mod widgets;
