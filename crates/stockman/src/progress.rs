//! Progress on standard error: live on a terminal, and a line for each change anywhere else.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{HumanBytes, MultiProgress, ProgressBar};
use stockman_api::Version;
use stockman_artifacts::{Catalogue, Programs};

use crate::{
    home::Home,
    terminal::{note, progress_target},
};

/// One line for each subject, which shows its latest state.
pub struct Progress {
    bars: MultiProgress,
    rows: BTreeMap<String, ProgressBar>,
    started: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let bars = MultiProgress::with_draw_target(progress_target());
        Self { bars, rows: BTreeMap::new(), started: Instant::now() }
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
                note!("{:>5.1}s  {line}", self.started.elapsed().as_secs_f32());
            }
            row.set_message(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.rows.values().for_each(ProgressBar::finish_and_clear);
    }
}

/// Prints nothing when the cache has everything.
pub async fn fetch(home: &Home, catalogue: &Catalogue, release: Version) -> Result<Programs> {
    let display = Mutex::new(Progress::new());
    let report = |name: &str, done: u64, total: Option<u64>| {
        let Ok(mut display) = display.lock() else { return };
        let state = match total {
            Some(total) if display.bars.is_hidden() => format!("{name} ({})", HumanBytes(total)),
            Some(total) => format!("{name}  {} of {}", HumanBytes(done), HumanBytes(total)),
            None if display.bars.is_hidden() => name.to_owned(),
            None => format!("{name}  {}", HumanBytes(done)),
        };
        display.show("fetching", &state);
    };
    Ok(Programs::fetch(&home.cache, catalogue, release, &report).await?)
}
