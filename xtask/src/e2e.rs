//! Runs the end-to-end scenarios of tests/e2e, each in a process of its own and as root.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{
    dist,
    process::{FETCH, as_root, build_tests, built, cache, cargo, optimised, read, run},
    quick::E2E_TARGET,
    results::{Results, run_recorded},
    tools,
};

/// The tests of the slow suites that CI runs. `install_for_samples` gets what they need.
const SAMPLES: [&str; 10] = [
    "apps::policies::agreement::twenty_seeds_give_the_connections_that_the_model_predicts",
    "apps::stateful::a_volume_on_a_machines_disk_holds_up_its_rollout_until_that_is_waived",
    "devices::a_claim_grows_only_the_pool_with_its_device_which_then_returns_to_zero",
    "drills::control_plane::a_control_plane_is_replaced_and_then_restored_from_a_directory",
    "drills::deletion::a_cluster_that_is_deleted_with_its_namespace_comes_back_with_every_write",
    "console::a_tenant_does_the_daily_work",
    "console::an_operator_and_tenants_work_in_the_console",
    "console::an_operator_does_the_daily_work",
    "console::no_race_or_failed_request_misleads",
    "providers::aws::aws_keeps_the_contract",
];

#[derive(clap::Args)]
pub struct Selection {
    /// Run only the tests whose names hold this
    pub filter: Option<String>,
    /// Skip the end-to-end tests that have passed on this very working tree
    #[arg(long)]
    resume: bool,
    /// Test the optimised binary that users install, and not the debug build
    #[arg(long)]
    optimised: bool,
}

/// Each is the module of that name in tests/e2e, whose tests are marked `#[ignore]`.
#[derive(Clone, Copy, PartialEq)]
pub enum SlowSuite {
    Apps,
    Devices,
    Drills,
    Console,
    Clients,
    Providers,
    References,
    Release,
    Scale,
}

impl SlowSuite {
    /// The longest come first, so that suites which run side by side end at about the same time.
    pub const ALL: [Self; 9] = {
        use SlowSuite::*;
        [Release, Drills, Providers, Apps, Clients, References, Devices, Scale, Console]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Apps => "apps",
            Self::Devices => "devices",
            Self::Drills => "drills",
            Self::Console => "console",
            Self::Clients => "clients",
            Self::Providers => "providers",
            Self::References => "references",
            Self::Release => "release",
            Self::Scale => "scale",
        }
    }

    fn holds(self, test: &str) -> bool {
        test.split("::").next() == Some(self.name())
    }

    fn install(self) -> Result<()> {
        match self {
            Self::Apps => tools::unpack("target/registry", "docker-registry", "docker-registry"),
            Self::Devices | Self::Scale => Ok(()),
            Self::Drills => {
                tools::install_s3_server()?;
                dist::install_earlier_release()
            }
            Self::Console => tools::install_browser(),
            Self::Clients => tools::install_clients(),
            Self::Providers => {
                tools::install_guest()?;
                tools::install_peers()
            }
            Self::References => tools::install_old_api_server(),
            Self::Release => {
                dist::install_earlier_release()?;
                tools::install_guest()?;
                tools::unpack("target/promtool", "promtool", "prometheus")?;
                tools::install_peers()
            }
        }
    }

    pub fn run(self, selection: &Selection) -> Result<()> {
        let results = Results::of_this_tree(selection.resume)?;
        self.install()?;
        // A debug build is too slow for a pool of 5,000, and the clients meet the build that users have.
        let needs_speed = matches!(self, Self::Scale | Self::Clients);
        let scenarios = Scenarios::build()?.optimised_if(selection.optimised || needs_speed)?;
        if self == Self::Release {
            dist::make()?;
        }
        let mut tests = selection.among(&scenarios.slow);
        tests.retain(|test| self.holds(test));
        ensure!(!tests.is_empty(), "no test of the {} suite has such a name", self.name());
        if self == Self::Providers && tests.len() > 1 {
            let lanes = providers_lanes(tests);
            return scenarios.run(&lanes, Output::OnFailure, selection, results.as_ref());
        }
        scenarios.run(&[tests], Output::Always, selection, results.as_ref())
    }
}

/// Most providers' tests wait for minutes and use little. An emulated guest takes a whole core, so
/// those that boot one share a lane. They would outlast the rest by far, so the second lane ends with
/// a third of them.
fn providers_lanes(tests: Vec<&str>) -> Vec<Vec<&str>> {
    let boots_a_guest = |test: &&str| {
        ["guest", "user_data_makes", "boots_a_machine"].iter().any(|part| test.contains(part))
    };
    let (guests, others): (Vec<_>, Vec<_>) = tests.into_iter().partition(boots_a_guest);
    let mut lanes = vec![Vec::new(); 3];
    for (index, test) in others.into_iter().enumerate() {
        lanes[1 + index % 2].push(test);
    }
    for (index, test) in guests.into_iter().enumerate() {
        lanes[usize::from(index % 3 == 2)].push(test);
    }
    lanes
}

impl Selection {
    fn among<'a>(&self, tests: &'a [String]) -> Vec<&'a str> {
        let is_wanted = |test: &&str| self.filter.as_ref().is_none_or(|part| test.contains(part));
        tests.iter().map(String::as_str).filter(is_wanted).collect()
    }
}

/// Suites that run side by side must not both install a tool, or compile during each other's tests.
pub fn prepare() -> Result<()> {
    Scenarios::build()?.fetch_programs()?;
    SlowSuite::ALL.into_iter().try_for_each(SlowSuite::install)?;
    optimised("stockman-simulator")?;
    dist::build_binary().map(drop)
}

fn install_for_samples() -> Result<()> {
    tools::install_browser()?;
    tools::install_moto()
}

pub fn run_ordinary(selection: &Selection, with_samples: bool) -> Result<()> {
    let results = Results::of_this_tree(selection.resume)?;
    let scenarios = Scenarios::build()?.optimised_if(selection.optimised)?;
    let mut lanes = vec![selection.among(&scenarios.ordinary)];
    if with_samples {
        without_samples(&scenarios.slow)?;
        install_for_samples()?;
        // A scenario has namespaces and cgroups of its own and mostly waits, so two can share a host.
        let mut samples = selection.among(&scenarios.slow);
        samples.retain(|test| SAMPLES.contains(test));
        lanes.push(samples);
    }
    scenarios.run(&lanes, Output::OnFailure, selection, results.as_ref())
}

pub fn left_out_of_ci() -> Result<Vec<String>> {
    without_samples(&Scenarios::build()?.slow)
}

/// Fails if a sample has been renamed or removed, which would otherwise go unnoticed.
fn without_samples(slow: &[String]) -> Result<Vec<String>> {
    for sample in SAMPLES {
        ensure!(
            slow.iter().any(|test| test == sample),
            "CI's sample {sample} is not among the slow tests; update SAMPLES in xtask/src/e2e.rs"
        );
    }
    Ok(slow.iter().filter(|test| !SAMPLES.contains(&test.as_str())).cloned().collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Output {
    Always,
    OnFailure,
}

struct Scenarios {
    executable: PathBuf,
    stockman: PathBuf,
    ordinary: Vec<String>,
    slow: Vec<String>,
}

impl Scenarios {
    fn build() -> Result<Self> {
        // Naming the whole workspace gives the dependencies the features that the quick tests build.
        let mut built_tests =
            build_tests(cargo().args(["test", "--locked", "--workspace", "--test", E2E_TARGET]))?;
        let executable = built_tests.pop().context("Cargo built no end-to-end tests")?;
        let list = |flags: &[&str]| {
            let listed = read(Command::new(&executable).arg("--list").args(flags))?;
            let names = listed.lines().filter_map(|line| line.strip_suffix(": test"));
            anyhow::Ok(names.map(str::to_owned).collect::<Vec<_>>())
        };
        let slow = list(&["--ignored"])?;
        for test in &slow {
            let has_suite = SlowSuite::ALL.iter().any(|suite| suite.holds(test));
            ensure!(has_suite, "{test} is ignored and in no slow suite, so nothing would run it");
        }
        let mut ordinary = list(&[])?;
        ordinary.retain(|test| !slow.contains(test));
        Ok(Self { executable, stockman: built("stockman")?, ordinary, slow })
    }

    fn optimised_if(mut self, is_wanted: bool) -> Result<Self> {
        if is_wanted {
            self.stockman = dist::build_binary()?;
        }
        Ok(self)
    }

    /// Returns the cache that holds them.
    fn fetch_programs(&self) -> Result<PathBuf> {
        tools::install()?;
        let cache = cache()?;
        run(Command::new(&self.stockman).args(FETCH).arg("--cache").arg(&cache))?;
        Ok(cache)
    }

    fn run(
        &self,
        lanes: &[Vec<&str>],
        output: Output,
        selection: &Selection,
        results: Option<&Results>,
    ) -> Result<()> {
        if lanes.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let cache = self.fetch_programs()?;
        run_lanes(lanes, selection.resume, results, &|test| self.run_one(test, &cache, output))
    }

    /// Returns whether it passed. The build stays the user's, and only the test runs as root.
    fn run_one(&self, test: &str, cache: &Path, output: Output) -> Result<bool> {
        let mut command = as_root("env");
        command.arg(format!("STOCKMAN_CACHE={}", cache.display()));
        command.arg(format!("STOCKMAN_BINARY={}", self.stockman.display())).arg(&self.executable);
        command.args(["--include-ignored", "--exact", test]).current_dir("crates/stockman");
        if output == Output::Always {
            return Ok(command.arg("--nocapture").status()?.success());
        }
        let ended = command.output()?;
        if !ended.status.success() {
            println!("{}", String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()));
        }
        Ok(ended.status.success())
    }
}

/// The lanes run side by side, and each runs its tests in turn. A failure stops neither.
fn run_lanes(
    lanes: &[Vec<&str>],
    resume: bool,
    results: Option<&Results>,
    passes: &(dyn Fn(&str) -> Result<bool> + Sync),
) -> Result<()> {
    let run_lane = |tests: &[&str]| {
        let mut failed = Vec::new();
        for &test in tests {
            let run = || {
                let started = Instant::now();
                let has_passed = passes(test)?;
                let verdict = if has_passed { "passed" } else { "FAILED" };
                println!("{test} {verdict} in {} s", started.elapsed().as_secs());
                Ok(has_passed)
            };
            if !run_recorded(test, resume, results, run)? {
                failed.push(test.to_owned());
            }
        }
        anyhow::Ok(failed)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = lanes.iter().map(|lane| scope.spawn(|| run_lane(lane))).collect();
        let mut failed = Vec::new();
        for thread in threads {
            failed.extend(thread.join().map_err(|_| anyhow!("a lane of tests panicked"))??);
        }
        ensure!(failed.is_empty(), "these tests failed:\n  {}", failed.join("\n  "));
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::results::scratch_tree;

    #[test]
    fn a_resumed_suite_repeats_only_the_tests_that_did_not_pass_last_time() {
        let dir = scratch_tree();
        let results = Results::open(dir.path()).unwrap();
        let run = |resume: bool, failing: &str| {
            let ran = Mutex::new(Vec::new());
            let passes = |test: &str| {
                ran.lock().unwrap().push(test.to_owned());
                Ok(test != failing)
            };
            let result = run_lanes(&[vec!["a", "b"], vec!["c"]], resume, Some(&results), &passes);
            let mut ran = ran.into_inner().unwrap();
            ran.sort();
            (ran.concat(), result.is_ok())
        };
        assert_eq!(run(true, "a"), ("abc".to_owned(), false));
        assert_eq!(run(true, "none"), ("a".to_owned(), true));
        assert_eq!(run(false, "c"), ("abc".to_owned(), false));
        assert_eq!(run(true, "none"), ("c".to_owned(), true));
    }

    #[test]
    fn ci_names_what_it_leaves_out_and_notices_a_sample_that_is_gone() {
        let mut slow = Vec::from(SAMPLES.map(String::from));
        slow.push("apps::other".to_owned());
        assert_eq!(without_samples(&slow).unwrap(), ["apps::other"]);
        assert!(without_samples(&slow[1..]).unwrap_err().to_string().contains(SAMPLES[0]));
    }

    #[test]
    fn every_providers_test_has_one_lane_and_a_second_guest_waits_for_the_light_tests() {
        let lanes = providers_lanes(vec!["a", "guest_1", "guest_2", "guest_3", "b", "c"]);
        assert_eq!(lanes, [vec!["guest_1", "guest_2"], vec!["a", "c", "guest_3"], vec!["b"]]);
    }

    #[test]
    fn a_test_belongs_to_the_suite_of_its_top_module() {
        assert!(SlowSuite::Devices.holds("devices::a_claim"));
        assert!(!SlowSuite::Devices.holds("apps::devices::a_claim"));
    }
}
