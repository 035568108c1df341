//! How errors become [`Fault`]s, whose kind tells the planner whether a retry can help.

use std::{error::Error, io};

use stockman_api::{Fault, FaultKind};

pub type Result<T> = std::result::Result<T, Fault>;

pub fn io_fault(error: io::Error) -> Fault {
    let kind = match error.kind() {
        io::ErrorKind::StorageFull => FaultKind::NoCapacity,
        _ => FaultKind::Transient,
    };
    Fault::new(kind, error.to_string())
}

/// Whether trying again at once would meet the same fault.
pub fn is_lasting(fault: &Fault) -> bool {
    !matches!(fault.kind, FaultKind::Transient | FaultKind::Throttled)
}

/// The innermost source. The outer errors of an HTTP client say only that a request failed.
pub fn root_cause<'e>(mut error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_disk_is_a_lasting_io_fault() {
        let full = io_fault(io::ErrorKind::StorageFull.into());
        assert_eq!(full.kind, FaultKind::NoCapacity);
        assert!(is_lasting(&full));
        assert!(!is_lasting(&io_fault(io::ErrorKind::NotFound.into())));
        assert!(!is_lasting(&Fault::new(FaultKind::Throttled, "later")));
    }
}
