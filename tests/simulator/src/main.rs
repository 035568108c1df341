//! `cargo xtask simulate`: runs COUNT seeds from FIRST on every core, or one large fleet.

use std::{
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

/// With the system's allocator, a third of a run goes to making and freeing small strings.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn fleet(clusters: u64) -> ExitCode {
    let started = Instant::now();
    let mut fleet = stockman_simulator::Fleet::new(clusters, 100);
    if let Err(story) = fleet.converge(|news| eprintln!("{:.0?}: {news}", started.elapsed())) {
        println!("{story}");
        return ExitCode::FAILURE;
    }
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    println!(
        "{clusters} clusters of {} machines in all converged after {} faults, in {:.0?} and {} MiB",
        fleet.machines(),
        fleet.faults,
        started.elapsed(),
        status.ok().and_then(|status| status.vmhwm).unwrap_or(0) >> 10,
    );
    ExitCode::SUCCESS
}

fn templates(clusters: u64, seed: u64) -> ExitCode {
    let started = Instant::now();
    let mut fleet = stockman_simulator::TemplateFleet::new(clusters, seed, None);
    if let Err(story) = fleet.play(|news| eprintln!("{:.0?}: {news}", started.elapsed())) {
        println!("{story}");
        return ExitCode::FAILURE;
    }
    println!(
        "{clusters} clusters followed their template through {} turns and {} faults, in {:.0?}",
        fleet.turns,
        fleet.faults(),
        started.elapsed()
    );
    ExitCode::SUCCESS
}

fn main() -> ExitCode {
    let numbers: Vec<u64> = std::env::args().skip(1).filter_map(|word| word.parse().ok()).collect();
    if std::env::args().nth(1).is_some_and(|word| word == "fleet") {
        return fleet(numbers.first().copied().unwrap_or(1_000));
    }
    if std::env::args().nth(1).is_some_and(|word| word == "templates") {
        return templates(
            numbers.first().copied().unwrap_or(1_000),
            numbers.get(1).copied().unwrap_or(0),
        );
    }
    let [first, count] = numbers[..] else {
        eprintln!(
            "usage: stockman-simulator FIRST COUNT | fleet [CLUSTERS] | templates [CLUSTERS [SEED]]"
        );
        return ExitCode::from(2);
    };
    let (next, end, started) = (AtomicU64::new(first), first.saturating_add(count), Instant::now());
    let failure = Mutex::new(None);
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < end)
        {
            if seed > first && (seed - first) % 10_000 == 0 {
                eprintln!("{} seeds, {:.0?}", seed - first, started.elapsed());
            }
            if let Err((_, story)) = stockman_simulator::run(seed, None) {
                next.store(end, Ordering::Relaxed);
                failure.lock().map(|mut failure| *failure = Some(story)).ok();
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    if let Ok(Some(story)) = failure.into_inner() {
        println!("{story}");
        return ExitCode::FAILURE;
    }
    println!("{count} seeds from {first} held every invariant, in {:.0?}", started.elapsed());
    ExitCode::SUCCESS
}
