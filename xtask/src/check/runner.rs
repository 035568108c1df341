//! Runs suites, whatever fails, and shows how each ended.

use std::{
    collections::BTreeMap,
    fs::File,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};

use crate::{process::run, results::Results};

pub struct Suite {
    pub name: &'static str,
    pub command: Command,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Passed,
    PassedEarlier,
    Failed,
    /// It passed, but on other code than the rest of the table is about.
    TreeChanged,
}

pub struct Row {
    suite: &'static str,
    verdict: Verdict,
    took: Duration,
    log: Option<PathBuf>,
}

impl Suite {
    fn run(&mut self) -> Row {
        let started = Instant::now();
        let verdict = match run(&mut self.command) {
            Ok(()) => Verdict::Passed,
            Err(error) => {
                eprintln!("{error:#}");
                Verdict::Failed
            }
        };
        Row { suite: self.name, verdict, took: started.elapsed(), log: None }
    }
}

/// The suites write to the terminal, and nothing is recorded.
pub fn run_plainly(suites: Vec<Suite>) -> Vec<Row> {
    let mut rows = Vec::new();
    for mut suite in suites {
        println!("== {}", suite.name);
        rows.push(suite.run());
    }
    rows
}

/// Starts the suites in their order, `at_once` at a time, and returns their rows in that order.
pub fn run_resuming(suites: Vec<Suite>, at_once: usize, results: &Results) -> Result<Vec<Row>> {
    let waiting = Mutex::new(suites.into_iter().enumerate());
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || -> Result<Vec<(usize, Row)>> {
        let run = |(index, suite)| Ok((index, resume(suite, results)?));
        std::iter::from_fn(next).map(run).collect()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..at_once).map(|_| scope.spawn(work)).collect();
        let mut rows = BTreeMap::new();
        for thread in threads {
            rows.extend(thread.join().map_err(|_| anyhow!("a suite's thread panicked"))??);
        }
        Ok(rows.into_values().collect())
    })
}

/// The suite writes to its log. It is not run again if it has passed on this working tree.
fn resume(mut suite: Suite, results: &Results) -> Result<Row> {
    let log = results.folder().join(format!("{}.log", suite.name));
    let mut row = if let Some(took) = results.passed(suite.name) {
        Row { suite: suite.name, verdict: Verdict::PassedEarlier, took, log: None }
    } else {
        println!("{} is running, and writes to {}", suite.name, log.display());
        // A resumed suite skips its passed tests, so the log of its earlier runs has to stay.
        let file = File::options().create(true).append(true).open(&log)?;
        suite.command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let was_unchanged = results.is_tree_unchanged()?;
        let mut row = suite.run();
        if row.verdict == Verdict::Passed
            && !(was_unchanged && results.record_pass(suite.name, row.took)?)
        {
            row.verdict = Verdict::TreeChanged;
        }
        row
    };
    println!("{} {}", row.suite, row.verdict.text());
    row.log = Some(log);
    Ok(row)
}

impl Verdict {
    fn text(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::PassedEarlier => "passed earlier",
            Self::Failed => "FAILED",
            Self::TreeChanged => "TREE CHANGED",
        }
    }
}

pub fn table(rows: &[Row]) -> String {
    let mut table = format!("\n{:<12} {:<14} {:>7}\n", "Suite", "Result", "Time");
    for row in rows {
        let time = format!("{}:{:02}", row.took.as_secs() / 60, row.took.as_secs() % 60);
        table += &format!("{:<12} {:<14} {time:>7}", row.suite, row.verdict.text());
        if let Some(log) = &row.log {
            table += &format!("  {}", log.display());
        }
        table.push('\n');
    }
    table
}

pub fn ensure_passed(rows: &[Row]) -> Result<()> {
    let has_passed = |row: &&Row| matches!(row.verdict, Verdict::Passed | Verdict::PassedEarlier);
    let others: Vec<&str> =
        rows.iter().filter(|row| !has_passed(row)).map(|row| row.suite).collect();
    ensure!(others.is_empty(), "these did not pass: {}", others.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::{Verdict::*, *};
    use crate::results::scratch_tree;

    fn suites(folder: &Path, scripts: &[(&'static str, &str)]) -> Vec<Suite> {
        let suite = |&(name, script): &(&'static str, &str)| {
            let mut command = Command::new("sh");
            command.args(["-c", script]).current_dir(folder);
            Suite { name, command }
        };
        scripts.iter().map(suite).collect()
    }

    fn verdicts(rows: &[Row]) -> Vec<Verdict> {
        rows.iter().map(|row| row.verdict).collect()
    }

    #[test]
    fn a_run_goes_on_after_a_failure_and_the_next_repeats_only_what_did_not_pass() {
        let dir = scratch_tree();
        let scripts = [("first", "echo said >&2; test -e target/mended"), ("second", "echo ran")];
        let results = Results::open(dir.path()).unwrap();
        let run = || run_resuming(suites(dir.path(), &scripts), 1, &results).unwrap();
        let log = |name: &str| std::fs::read_to_string(results.folder().join(name)).unwrap();

        let rows = run();
        assert_eq!(verdicts(&rows), [Failed, Passed]);
        assert_eq!(ensure_passed(&rows).unwrap_err().to_string(), "these did not pass: first");
        assert!(
            table(&rows).lines().any(|row| row.contains("FAILED") && row.ends_with("first.log"))
        );

        std::fs::write(dir.path().join("target/mended"), "").unwrap();
        let rows = run();
        assert_eq!(verdicts(&rows), [Passed, PassedEarlier]);
        assert!(ensure_passed(&rows).is_ok());
        assert_eq!([log("first.log"), log("second.log")], ["said\nsaid\n", "ran\n"]);

        results.clear().unwrap();
        assert_eq!(verdicts(&run()), [Passed, Passed]);
    }

    #[test]
    fn a_suite_that_began_or_ended_on_other_code_has_not_passed() {
        let dir = scratch_tree();
        let scripts = [("edit", "printf two > code"), ("undo", "printf one > code"), ("last", ":")];
        let results = Results::open(dir.path()).unwrap();
        let rows = run_resuming(suites(dir.path(), &scripts), 1, &results).unwrap();
        assert_eq!(verdicts(&rows), [TreeChanged, TreeChanged, Passed]);
        assert!(ensure_passed(&rows).is_err() && results.passed("undo").is_none());
    }

    #[test]
    fn suites_run_side_by_side_and_their_rows_keep_their_order() {
        let dir = scratch_tree();
        // Each end of the pipe waits for the other, so the first suite ends only beside the last.
        let scripts = [
            ("first", "timeout 60 cat target/pipe"),
            ("failing", "false"),
            ("last", "timeout 60 tee target/pipe"),
        ];
        let results = Results::open(dir.path()).unwrap();
        run(Command::new("mkfifo").arg(dir.path().join("target/pipe"))).unwrap();
        let rows = run_resuming(suites(dir.path(), &scripts), 2, &results).unwrap();
        assert_eq!(verdicts(&rows), [Passed, Failed, Passed]);
    }

    #[test]
    fn a_program_that_is_missing_fails_only_its_own_suite() {
        let missing = Suite { name: "missing", command: Command::new("/nonexistent") };
        let rows =
            run_plainly(vec![missing, Suite { name: "fine", command: Command::new("true") }]);
        assert_eq!(verdicts(&rows), [Failed, Passed]);
    }
}
