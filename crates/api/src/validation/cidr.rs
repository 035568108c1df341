//! The size of an address range, and where it lies among others.

use std::ops::RangeInclusive;

use super::Problem;
use crate::{Cidr, Range};

pub fn range(
    field: &str,
    cidr: impl Into<Range>,
    prefixes: RangeInclusive<u8>,
) -> Result<(), Problem> {
    let cidr = cidr.into();
    if cidr.trunc() != *cidr {
        let message = format!("{cidr} does not start its range; write {}", cidr.trunc());
        return Err(Problem::new(field, message));
    }
    if !prefixes.contains(&cidr.prefix_len()) {
        let (widest, narrowest) = prefixes.into_inner();
        let message = format!("{cidr} has the wrong size; use a /{widest} to a /{narrowest}");
        return Err(Problem::new(field, message));
    }
    Ok(())
}

pub fn inside(field: &str, inner: Cidr, outer: Cidr) -> Result<(), Problem> {
    if outer.contains(&*inner) {
        return Ok(());
    }
    Err(Problem::new(field, format!("{inner} lies outside {outer}; choose a part of that range")))
}

pub fn apart(field: &str, cidr: Range, taken: &[(String, Range)]) -> Result<(), Problem> {
    match taken.iter().find(|(_, other)| cidr.contains(&other.0) || other.contains(&cidr.0)) {
        None => Ok(()),
        Some((what, other)) => Err(Problem::new(
            field,
            format!("{cidr} overlaps {what} ({other}); choose a range outside it"),
        )),
    }
}
