//! How a broken invariant is reported.

#[derive(Clone, Debug)]
pub struct Violation {
    pub invariant: u8,
    pub what: String,
}

pub type Verdict = Result<(), Violation>;

pub fn require(holds: bool, invariant: u8, what: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { invariant, what: what() }) }
}
