//! The three sets of suites: for a commit, for CI, and all of them.

mod runner;

use std::{path::Path, process::Command};

use anyhow::Result;
use runner::Suite;

use crate::{
    e2e::{self, SlowSuite},
    process::{built, cargo},
    results::Results,
};

/// An end-to-end test waits for much of its time, so it takes this many to keep two cores busy.
const END_TO_END_AT_ONCE: usize = 3;

fn cargo_suite(name: &'static str, arguments: &str) -> Suite {
    let mut command = cargo();
    command.args(arguments.split(' '));
    Suite { name, command }
}

/// A task of this program. It is a process of its own, so that all its output can go to a log.
fn task(name: &'static str, flags: &[&str]) -> Result<Suite> {
    let mut command = Command::new(built("xtask")?);
    command.arg(name).args(flags);
    Ok(Suite { name, command })
}

fn suites_before_commit() -> Result<Vec<Suite>> {
    Ok(vec![
        cargo_suite("fmt", "fmt --all --check"),
        task("layout", &[])?,
        cargo_suite("clippy", "clippy --workspace --all-targets --locked -- -D warnings"),
        task("quick", &[])?,
    ])
}

pub fn before_commit() -> Result<()> {
    let rows = runner::run_plainly(suites_before_commit()?);
    print!("{}", runner::table(&rows));
    runner::ensure_passed(&rows)
}

pub fn ci() -> Result<()> {
    let mut suites = suites_before_commit()?;
    suites.push(task("lint", &[])?);
    suites.push(task("scenarios", &["--samples"])?);
    let rows = runner::run_plainly(suites);
    let left_out = e2e::left_out_of_ci();
    print!("{}", runner::table(&rows));
    if let Ok(tests) = &left_out {
        println!("\nCI left out `cargo xtask simulate` and these {} tests.", tests.len());
        println!("`cargo xtask check --all` runs them.\n  {}", tests.join("\n  "));
    }
    runner::ensure_passed(&rows).and(left_out.map(drop))
}

pub fn all(fresh: bool) -> Result<()> {
    let mut builds = suites_before_commit()?;
    builds.extend([task("lint", &[])?, task("prepare", &[])?]);

    let resumed = |name| task(name, &["--resume", "--optimised"]);

    // A pool of 5,000 keeps two cores busy, and makes no headway on a share of them.
    let alone = vec![resumed(SlowSuite::Scale.name())?];

    let has_own_stage = |suite: &SlowSuite| matches!(suite, SlowSuite::Scale | SlowSuite::Release);
    let others = SlowSuite::ALL.into_iter().filter(|suite| !has_own_stage(suite));
    let names = others.map(SlowSuite::name).chain(["scenarios"]);
    let end_to_end = names.map(resumed).collect::<Result<_>>()?;

    // The release's tests compile, and emulate a processor, which would upset the drills' timing.
    // The simulator can take whatever they leave.
    let mut command = Command::new("nice");
    command.arg("-n19").arg(built("xtask")?).args(["simulate", "--resume"]);
    let heavy = vec![resumed(SlowSuite::Release.name())?, Suite { name: "simulate", command }];

    let results = Results::open(Path::new("."))?;
    if fresh {
        results.clear()?;
    }
    let stages = [(builds, 1), (alone, 1), (end_to_end, END_TO_END_AT_ONCE), (heavy, 2)];
    let mut rows = Vec::new();
    for (suites, at_once) in stages {
        rows.extend(runner::run_resuming(suites, at_once, &results)?);
    }
    print!("{}", runner::table(&rows));
    runner::ensure_passed(&rows)
}
