//! Runs the simulator's seeds and its large fleets, in parts that can be resumed.

use std::process::Command;

use anyhow::Result;

use crate::{
    process::{optimised, run},
    results::{Results, run_recorded},
};

/// A part takes a few minutes of one core.
const SEEDS_IN_A_PART: u64 = 10_000;

#[derive(clap::Args)]
pub struct Seeds {
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// The first seed. With any other, the fleets are left out
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Skip the parts that have passed on this very working tree
    #[arg(long)]
    resume: bool,
}

impl Seeds {
    /// The simulator's arguments for each part.
    fn parts(&self) -> impl Iterator<Item = String> {
        let end = self.from.saturating_add(self.seeds);
        let seeds = (self.from..end)
            .step_by(SEEDS_IN_A_PART as usize)
            .map(move |first| format!("{first} {}", SEEDS_IN_A_PART.min(end - first)));
        let fleets = ["fleet", "templates"].map(str::to_owned);
        (self.from == 0).then_some(fleets).into_iter().flatten().chain(seeds)
    }

    pub fn simulate(&self) -> Result<()> {
        let results = Results::of_this_tree(self.resume)?;
        let simulator = optimised("stockman-simulator")?;
        for part in self.parts() {
            let passes = || run(Command::new(&simulator).args(part.split(' '))).map(|()| true);
            run_recorded(&format!("simulate {part}"), self.resume, results.as_ref(), passes)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_hold_each_seed_once() {
        let parts = |from, seeds| Vec::from_iter(Seeds { seeds, from, resume: false }.parts());
        assert_eq!(parts(0, 20_001), ["fleet", "templates", "0 10000", "10000 10000", "20000 1"]);
        assert_eq!(parts(7, 1), ["7 1"]);
    }
}
