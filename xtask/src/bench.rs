//! Runs the measurements of bench/ by turns, and holds each figure against its target.

use std::{collections::BTreeMap, process::Stdio};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    process::{self, FETCH, as_root, built, cache, optimised},
    tools,
};

const JSON: &str = "target/bench.json";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Subject {
    Set,
    Pool,
    Neighbours,
    Flood,
    Up,
    Planning,
    Autoscaler,
    Consolidation,
    Backups,
    /// Thirty minutes, and only when it is named
    Soak,
}

/// What it is, its figure, the figure that it is divided by if any, and the most that is allowed.
const ROWS: &[(&str, &str, &str, f64)] = &[
    ("MachineSet to 5,000, over its floor", "setUp", "setUpFloor", 1.15),
    ("MachineSet back to 0, over its floor", "setDown", "setDownFloor", 1.15),
    ("  requests refused with 429", "setThrottled", "", 0.0),
    ("Pool to 5,000 Running, over its floor", "pool", "poolFloor", 1.3),
    ("  store writes for each machine", "poolWrites", "", 6.0),
    ("  over a pool of 500", "pool", "poolTenth", 12.0),
    ("Manager's peak MiB, 5,000 machines", "poolMemory", "", 128.0),
    ("Manager's peak MiB, demo cluster", "demoMemory", "", 40.0),
    ("Agent's peak MiB", "agentMemory", "", 20.0),
    ("At rest: writes", "restWrites", "", 0.0),
    ("At rest: percent of a core", "restCpu", "", 1.0),
    ("Restart, over listing 5,000 Machines", "setRestart", "setList", 2.0),
    ("  with their Nodes", "poolRestart", "poolList", 2.0),
    ("Small resize beside growth, over alone", "smallBeside", "smallAlone", 3.0),
    ("Resize beside a flood, over alone", "resizeFlooded", "resizeAlone", 2.0),
    ("up, over a plain script", "up", "upFloor", 1.25),
    ("Planning 50,000, over 5,000", "plan50k", "plan5k", 15.0),
    ("Gateway's read at p99, over the store's", "readGateway", "readStore", 1.5),
    ("Seconds from a pod to its Machine", "untilMachine", "", 1.0),
    ("Machines for 1,000 pods, over the bound", "ordered", "bound", 1.1),
    ("Cost after consolidating, over the bound", "costAfter", "costBound", 1.15),
    ("  times that a budget was broken", "brokenBudgets", "", 0.0),
    ("  machines made or deleted afterwards", "lateChanges", "", 0.0),
    ("Backup after a 1% change, over the first", "secondBackupMiB", "firstBackupMiB", 0.05),
    ("Manager's peak MiB, 2 GiB less 200 MiB", "backupMemoryGrowth", "", 20.0),
    ("Soak: memory, late over early", "memoryLate", "memoryEarly", 1.05),
    ("Soak: tasks, late over early", "tasksLate", "tasksEarly", 1.05),
    ("Soak: open files, late over early", "filesLate", "filesEarly", 1.05),
];

type Figures = BTreeMap<String, Vec<f64>>;

pub fn run(mut subjects: Vec<Subject>, rounds: u32) -> Result<()> {
    use Subject::*;
    if subjects.is_empty() {
        subjects =
            vec![Set, Pool, Neighbours, Flood, Up, Planning, Autoscaler, Consolidation, Backups];
    }
    tools::install()?;
    process::run(std::process::Command::new(optimised("stockman")?).args(FETCH))?;
    optimised("stockman-bench")?;
    let mut figures = Figures::new();
    for subject in subjects {
        let each = |words: &[&str]| {
            (0..rounds).flat_map(|_| words).map(|word| (*word).to_owned()).collect()
        };
        let measurements: Vec<String> = match subject {
            Set => vec![format!("set {rounds}")],
            Pool => each(&["pool-floor", "pool", "pool-tenth"]),
            Neighbours => vec![format!("neighbours {rounds}")],
            Flood => vec![format!("flood {rounds}")],
            // The first fills the page cache for both, and does not count.
            Up => measure("up").map(|_| each(&["up"]))?,
            Planning => vec![format!("planning {rounds}")],
            Autoscaler => (1..=rounds).map(|seed| format!("autoscaler {seed}")).collect(),
            Consolidation => (1..=rounds).map(|seed| format!("consolidation {seed}")).collect(),
            Backups => each(&["backups"]),
            Soak => vec!["soak 30".to_owned()],
        };
        for words in measurements {
            for (name, samples) in measure(&words)? {
                figures.entry(name).or_default().extend(samples);
            }
        }
    }
    report(&figures)
}

fn measure(words: &str) -> Result<Figures> {
    eprintln!("{words}");
    let mut round = as_root("bash");
    let binary = built("../optimised/stockman")?;
    round.arg("bench/round.sh").arg(binary).arg(cache()?).args(words.split(' '));
    let output = round.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the measurement failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The least, the median and the most.
fn spread(mut all: Vec<f64>) -> [f64; 3] {
    all.sort_by(f64::total_cmp);
    let median = f64::midpoint(all[(all.len() - 1) / 2], all[all.len() / 2]);
    [all[0], median, all[all.len() - 1]]
}

fn report(figures: &Figures) -> Result<()> {
    println!("{:<42} {:>7} {:>16} {:>7}", "", "median", "spread", "target");
    let mut rows: Vec<Value> = Vec::new();
    for &(work, figure, floor, target) in ROWS {
        let Some(samples) = figures.get(figure) else { continue };
        let floors = figures.get(floor);
        let over = |(round, sample): (usize, &f64)| sample / floors.map_or(1.0, |all| all[round]);
        let [least, median, most] = spread(samples.iter().enumerate().map(over).collect());
        let (met, range) = (median <= target, format!("{least:.2} to {most:.2}"));
        let parts = floors.map(|all| [samples, all].map(|series| spread(series.clone())[1]));
        let parts =
            parts.map_or(String::new(), |[work, floor]| format!("{work:.3} over {floor:.3}"));
        let verdict = if met { "met" } else { "MISSED" };
        println!("{work:<42} {median:>7.2} {range:>16} {target:>7}  {verdict:<6}  {parts}");
        let work = work.trim();
        rows.push(json!({ "work": work, "median": median, "least": least, "most": most, "target": target, "met": met }));
    }
    std::fs::write(JSON, format!("{:#}\n", json!({ "rows": rows, "samples": figures })))?;
    println!("The same, with every sample, is in {JSON}.");
    ensure!(rows.iter().all(|row| row["met"] == true), "some targets were missed");
    Ok(())
}
