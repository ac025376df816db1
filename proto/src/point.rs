//! A point of a screenshot, which some actions take in place of a ref.
//!
//! It travels as the ref, so that a host which knows no points refuses the action. In a field of its
//! own it would be ignored, and the action would go elsewhere.

use std::fmt;

/// Pixels from the left and from the top, written `120,80`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub x: u32,
    pub y: u32,
}

impl Point {
    /// `None` for any other ref.
    pub fn parse(reference: &str) -> Option<Self> {
        let (x, y) = reference.split_once(',')?;
        let (x, y) = (x.trim().parse().ok()?, y.trim().parse().ok()?);
        Some(Self { x, y })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{},{}", self.x, self.y)
    }
}
