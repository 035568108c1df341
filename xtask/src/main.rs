//! The project's chores: `cargo xtask --help`.

mod bench;
mod check;
mod coverage;
mod dist;
mod e2e;
mod fresh;
mod layout;
mod linters;
mod process;
mod quick;
mod results;
mod room;
mod simulate;
mod tools;
mod workspace;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;

use crate::e2e::{Selection, SlowSuite};

#[derive(Parser)]
enum Task {
    /// Run this before a commit: rustfmt, the layout, Clippy and the quick tests. It needs no root
    Check {
        /// Run every other suite too. Run it again to resume: what has passed on this very
        /// working tree is not repeated
        #[arg(long)]
        all: bool,
        /// Forget what has passed, and start from the beginning
        #[arg(long, requires = "all")]
        fresh: bool,
    },
    /// What CI runs: `check`, `lint`, and `scenarios --samples`
    Ci,
    /// Check the dependencies between crates, and that no modules import each other in a circle
    Layout {
        /// The workspace's folder. Default: this repository
        workspace: Option<PathBuf>,
    },
    /// Run ShellCheck, Ruff and ESLint
    Lint,
    /// Build and install what the end-to-end suites need. Each also does so for itself
    Prepare,
    /// Run the quick tests, or those whose names hold FILTER. They need no root and no downloads
    Quick { filter: Option<String> },
    /// Report the share of each product crate's lines that the quick tests run
    Coverage {
        /// For example `planner`. Default: all
        crates: Vec<String>,
    },
    /// Run the quick tests and the ordinary end-to-end scenarios, after installing what they need.
    /// A FILTER that starts with `providers` runs the clouds' slow suite instead, against peers
    Test(Selection),
    /// Run only the ordinary end-to-end scenarios
    Scenarios {
        #[command(flatten)]
        selection: Selection,
        /// Beside them, run CI's samples of the slow suites
        #[arg(long)]
        samples: bool,
    },
    /// Run real applications: volumes, load balancers, add-ons, settings, IPv6 and `detach`
    Apps(Selection),
    /// Grow pools for pods that claim devices, on real nodes and under ResourceClasses
    Devices(Selection),
    /// Take real control planes through failures, upgrades and restores
    Drills(Selection),
    /// Run gcloud, generated clients and Schemathesis against the APIs
    Clients(Selection),
    /// Grow a pool to 5,000 simulated machines, and kill its manager on the way. It needs two idle cores
    Scale(Selection),
    /// Work in the console with a real Chromium, and leave screenshots in target/screenshots
    Console(Selection),
    /// Hold each provider to the contract, against emulators of the clouds
    Providers(Selection),
    /// Make a release in target/dist: a tarball, a Debian package, an image, a chart, an offline bundle
    Dist,
    /// Make a release and install it in each way, and open an earlier release's home
    Release(Selection),
    /// Hold the autoscaler against the real scheduler, and ResourceClasses against Kubernetes 1.30
    References(Selection),
    /// Measure a fully optimised build against plain clients and scripts. Default: all but the soak
    Bench {
        #[arg(value_enum)]
        subjects: Vec<bench::Subject>,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
    },
    /// Run the planner and the controllers through simulated faults: many seeds, and one large fleet
    Simulate(simulate::Seeds),
    /// Run the README's two commands in a fresh clone of HEAD, with an empty cache
    Fresh,
}

fn main() -> ExitCode {
    let Err(error) = perform(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    if let Some(shortage) = room::shortage() {
        eprintln!("note: {shortage}");
    }
    ExitCode::FAILURE
}

fn perform(task: Task) -> Result<()> {
    std::env::set_current_dir(match &task {
        Task::Layout { workspace: Some(folder) } => folder.clone(),
        _ => Path::new(env!("CARGO_MANIFEST_DIR")).join(".."),
    })?;
    match task {
        Task::Check { all: false, .. } => check::before_commit(),
        Task::Check { all: true, fresh } => check::all(fresh),
        Task::Ci => check::ci(),
        Task::Layout { .. } => layout::check(),
        Task::Lint => linters::run_all(),
        Task::Prepare => e2e::prepare(),
        Task::Quick { filter } => quick::run_all(filter.as_deref()),
        Task::Coverage { crates } => coverage::report(&crates),
        Task::Test(selection) => test(&selection),
        Task::Scenarios { selection, samples } => e2e::run_ordinary(&selection, samples),
        Task::Apps(selection) => SlowSuite::Apps.run(&selection),
        Task::Devices(selection) => SlowSuite::Devices.run(&selection),
        Task::Drills(selection) => SlowSuite::Drills.run(&selection),
        Task::Clients(selection) => SlowSuite::Clients.run(&selection),
        Task::Scale(selection) => SlowSuite::Scale.run(&selection),
        Task::Console(selection) => SlowSuite::Console.run(&selection),
        Task::Providers(selection) => SlowSuite::Providers.run(&selection),
        Task::Release(selection) => SlowSuite::Release.run(&selection),
        Task::References(selection) => SlowSuite::References.run(&selection),
        Task::Dist => dist::make(),
        Task::Bench { subjects, rounds } => bench::run(subjects, rounds),
        Task::Simulate(seeds) => seeds.simulate(),
        Task::Fresh => fresh::run(),
    }
}

fn test(selection: &Selection) -> Result<()> {
    let filter = selection.filter.as_deref();
    if filter.is_some_and(|filter| filter.starts_with("providers")) {
        return SlowSuite::Providers.run(selection);
    }
    let quick = quick::run_all(filter);
    e2e::run_ordinary(selection, false).and(quick)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_suite_of_check_all_is_a_task() {
        for suite in SlowSuite::ALL {
            assert!(
                Task::try_parse_from(["xtask", suite.name(), "--resume", "--optimised"]).is_ok()
            );
        }
        assert!(Task::try_parse_from(["xtask", "check", "--fresh"]).is_err());
    }
}
