//! Runs the scripts in bench/, each round in a sealed network namespace.

use std::{path::Path, process::Stdio};

use anyhow::{Result, ensure};

use crate::{as_root, cache, cargo, tools};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Subject {
    Up,
    Autoscaler,
}

pub fn run(subject: Subject, rounds: u32) -> Result<()> {
    tools::install()?;
    crate::run(cargo().args([
        "run",
        "--release",
        "--locked",
        "--",
        "--home",
        "/nonexistent",
        "artifacts",
        "fetch",
    ]))?;
    let binary = std::env::current_exe()?.with_file_name("../release/stockman");
    match subject {
        Subject::Up => up(&binary, rounds),
        Subject::Autoscaler => autoscaler(&binary, rounds),
    }
}

fn up(binary: &Path, rounds: u32) -> Result<()> {
    let mut ratios = Vec::new();
    println!("round  plain script  stockman up  ratio");
    // Round 0 fills the page cache for both, and does not count.
    for round in 0..=rounds {
        let [product, plain] = figures(binary, &["up"])?.map(|own| own / 1000.0);
        if round > 0 {
            println!("{round:>5}  {plain:>10.1} s  {product:>9.1} s  {:>5.2}", product / plain);
            ratios.push(product / plain);
        }
    }
    judge("ratio", ratios, 2.0)
}

fn autoscaler(binary: &Path, rounds: u32) -> Result<()> {
    let (mut delays, mut ratios) = (Vec::new(), Vec::new());
    println!("round  until unschedulable  until a Machine  lower bound  ordered");
    for round in 1..=rounds {
        let [floor, delay, bound, ordered] = figures(binary, &["autoscaler", &round.to_string()])?;
        println!("{round:>5}  {floor:>16} ms  {delay:>12} ms  {bound:>11}  {ordered:>7}");
        delays.push(delay / 1000.0);
        ratios.push(ordered / bound);
    }
    judge("seconds until a Machine", delays, 1.0).and(judge("machines over the bound", ratios, 1.1))
}

fn judge(what: &str, mut all: Vec<f64>, target: f64) -> Result<()> {
    all.sort_by(f64::total_cmp);
    let (least, median, most) = (all[0], all[all.len() / 2], all[all.len() - 1]);
    println!("{what}: median {median:.2}, from {least:.2} to {most:.2}; the target is {target}");
    ensure!(median <= target, "the target was missed");
    Ok(())
}

fn figures<const N: usize>(binary: &Path, subject: &[&str]) -> Result<[f64; N]> {
    let mut round = as_root("bash");
    round.arg("bench/round.sh").arg(binary).arg(cache()?).args(subject);
    let output = round.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the round failed");
    let figures: Result<Vec<f64>, _> =
        String::from_utf8(output.stdout)?.split_whitespace().map(str::parse).collect();
    figures?.try_into().map_err(|all| anyhow::anyhow!("the round printed {all:?}"))
}
