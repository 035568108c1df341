//! One measurement, printed as JSON. `cargo xtask bench` runs each through round.sh, in a new home.

mod figures;
mod flood;
mod floor;
mod lab;
mod neighbours;
mod pool;
mod set;
mod soak;
mod tenant;

use std::{hint::black_box, time::Instant};

use anyhow::Result;
use clap::Parser;
use stockman_api::ScopeKey;
use stockman_simulator::{NAMESPACE, at_rest};

use figures::Figures;

#[derive(Parser)]
enum Subject {
    Set { rounds: u32 },
    Pool,
    PoolFloor,
    PoolTenth,
    Neighbours { rounds: u32 },
    Flood { rounds: u32 },
    Planning { rounds: u32 },
    Soak { minutes: u64 },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    stockman_pki::install_tls();
    let mut figures = Figures::default();
    match Subject::parse() {
        Subject::Set { rounds } => set::run(&mut figures, rounds).await?,
        Subject::Pool => pool::product(&mut figures).await?,
        Subject::PoolTenth => pool::tenth(&mut figures).await?,
        Subject::PoolFloor => pool::floor(&mut figures).await?,
        Subject::Neighbours { rounds } => neighbours::run(&mut figures, rounds).await?,
        Subject::Flood { rounds } => flood::run(&mut figures, rounds).await?,
        Subject::Planning { rounds } => planning(&mut figures, rounds),
        Subject::Soak { minutes } => soak::run(&mut figures, minutes).await?,
    }
    println!("{}", serde_json::json!(figures.0));
    Ok(())
}

fn planning(figures: &mut Figures, rounds: u32) {
    let sizes = [("plan5k", at_rest(5_000)), ("plan50k", at_rest(50_000))];
    for (name, (snapshot, now)) in (0..rounds).flat_map(|_| &sizes) {
        let began = Instant::now();
        let scope = ScopeKey::namespaced(NAMESPACE);
        (0..3).for_each(|_| drop(black_box(stockman_planner::plan(snapshot, &scope, *now))));
        figures.add(name, began.elapsed().as_secs_f64() / 3.0);
    }
}
