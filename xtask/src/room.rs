//! A disk that is nearly full fails tests that seem unrelated, so a failed run points it out.

/// Where the tests keep their homes and volumes.
const PLACE: &str = "/var/tmp";
/// Volumes leave up to 10 GiB free, and the tests that run side by side take the rest.
const NEEDED_GIB: u64 = 15;

pub fn shortage() -> Option<String> {
    let disk = nix::sys::statvfs::statvfs(PLACE).ok()?;
    describe(disk.blocks_available().saturating_mul(disk.fragment_size()))
}

fn describe(free_bytes: u64) -> Option<String> {
    let free = free_bytes >> 30;
    (free < NEEDED_GIB).then(|| {
        format!(
            "{PLACE} has {free} GiB free, and tests that make volumes need {NEEDED_GIB}; free some space, for example with `cargo clean`"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_disk_that_is_short_is_mentioned() {
        assert!(describe(8 << 30).unwrap().starts_with("/var/tmp has 8 GiB free"));
        assert_eq!(describe(15 << 30), None);
    }
}
