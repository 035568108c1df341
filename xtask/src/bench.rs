//! `up` against bench/plain.sh, taking turns in one run, each round in a sealed network namespace.

use std::{path::Path, process::Stdio};

use anyhow::{Result, ensure};

use crate::{as_root, cache, cargo, tools};

const TARGET: f64 = 2.0;

pub fn run(rounds: u32) -> Result<()> {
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
    let mut ratios = Vec::new();
    println!("round  plain script  stockman up  ratio");
    // Round 0 fills the page cache for both, and does not count.
    for round in 0..=rounds {
        let (plain, product) = seconds(&binary)?;
        if round > 0 {
            println!("{round:>5}  {plain:>10.1} s  {product:>9.1} s  {:>5.2}", product / plain);
            ratios.push(product / plain);
        }
    }
    ratios.sort_by(f64::total_cmp);
    let (least, median, most) = (ratios[0], ratios[ratios.len() / 2], ratios[ratios.len() - 1]);
    println!(
        "median ratio {median:.2}, from {least:.2} to {most:.2}; the target is under {TARGET}"
    );
    ensure!(median < TARGET, "`up` is too slow");
    Ok(())
}

fn seconds(binary: &Path) -> Result<(f64, f64)> {
    let mut round = as_root("bash");
    let output =
        round.arg("bench/round.sh").arg(binary).arg(cache()?).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the round failed");
    let figures: Result<Vec<f64>, _> =
        String::from_utf8(output.stdout)?.split_whitespace().map(str::parse).collect();
    match figures?[..] {
        [product, plain] => Ok((plain / 1000.0, product / 1000.0)),
        _ => anyhow::bail!("the round did not print two times"),
    }
}
