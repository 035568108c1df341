//! Progress on standard error: live on a terminal, and a line for each change anywhere else.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{HumanBytes, MultiProgress, ProgressBar};
use stockman_api::Version;
use stockman_artifacts::{Catalogue, Programs};

use crate::home::Home;

pub struct Board {
    bars: MultiProgress,
    rows: BTreeMap<String, ProgressBar>,
    started: Instant,
}

impl Board {
    pub fn new() -> Self {
        Self { bars: MultiProgress::new(), rows: BTreeMap::new(), started: Instant::now() }
    }

    pub fn show(&mut self, subject: &str, state: &str) {
        let line = format!("{subject}: {state}");
        let row = self.rows.entry(subject.to_owned()).or_insert_with(|| {
            let row = self.bars.add(ProgressBar::new_spinner());
            row.enable_steady_tick(Duration::from_millis(120));
            row
        });
        if row.message() != line {
            if self.bars.is_hidden() {
                // In the manager this is its log, which may be on a full disk.
                writeln!(io::stderr(), "{:>5.1}s  {line}", self.started.elapsed().as_secs_f32())
                    .ok();
            }
            row.set_message(line);
        }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.rows.values().for_each(ProgressBar::finish_and_clear);
    }
}

/// Prints nothing when the cache has everything.
pub async fn fetch(home: &Home, catalogue: &Catalogue, release: Version) -> Result<Programs> {
    let board = Mutex::new(Board::new());
    let report = |name: &str, done: u64, total: Option<u64>| {
        let Ok(mut board) = board.lock() else { return };
        let state = match total {
            Some(total) if board.bars.is_hidden() => format!("{name} ({})", HumanBytes(total)),
            Some(total) => format!("{name}  {} of {}", HumanBytes(done), HumanBytes(total)),
            None if board.bars.is_hidden() => name.to_owned(),
            None => format!("{name}  {}", HumanBytes(done)),
        };
        board.show("fetching", &state);
    };
    Ok(Programs::fetch(&home.cache, catalogue, release, &report).await?)
}
