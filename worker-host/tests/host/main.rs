//! The host's own tests, against real Chromium and a broker that the tests script.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod authentication;
mod broker;
mod character;
mod containment;
mod gate;
mod holding;
mod interception;
mod launch;
mod lossy_site;
mod profiles;
mod quiet;
mod rig;
mod sessions;
mod tls;
mod upstream;
mod writes;
