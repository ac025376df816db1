//! Finds a one-time code that a form sends as one field for each of its boxes.

use std::collections::HashSet;
use std::ops::RangeInclusive;

const CODE_LENGTHS: RangeInclusive<usize> = 4..=10;

/// The positions of the values that, with their neighbours, spell something that `redact` hides.
pub(crate) fn spelled_out(values: &[&str], redact: &dyn Fn(&str) -> String) -> HashSet<usize> {
    let spells_secret = |run: &[&str]| {
        run.iter().all(|value| value.chars().count() == 1) && redact(&run.concat()) != run.concat()
    };

    let mut positions = HashSet::new();
    for length in CODE_LENGTHS {
        let runs = values.windows(length).enumerate();
        for (start, _) in runs.filter(|(_, run)| spells_secret(run)) {
            positions.extend(start..start + length);
        }
    }
    positions
}
