//! What the tests of every crate share. Each test binary adds a rig that wires up its own subject.
//!
//! It uses no crate of the product, so a change there never builds it again.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod authority;
mod postgres;
mod site;
mod text;
mod wait;

pub use authority::TestCa;
pub use postgres::{Pooler, Postgres, unused_port};
pub use site::{Hit, Route, Site, SiteOptions};
pub use text::{assert_has, assert_lacks, first_ref, ref_near};
pub use wait::{TIMEOUT, eventually, in_time, until};
