//! `doctor`: what is wrong with this host or the fleet, and what to do about it.

mod access;
mod bundle;
mod fleet;
mod host;
mod report;

use anyhow::{Result, ensure};

use serde_json::json;

use report::{Check, Report, Verdict};

use crate::{
    cli::Doctor,
    progress::Progress,
    session::{Location, NEEDS_THE_HOST},
    terminal::{note, print_data, printable, say},
};

pub async fn doctor(location: &Location, args: Doctor) -> Result<()> {
    let home = if let Location::Home(home) = location { Some(home) } else { None };
    ensure!(home.is_some() || args.bundle.is_none(), "--bundle: {NEEDS_THE_HOST}");
    let mut report = Report::default();
    let mut display = Progress::new();
    if let Some(home) = home {
        display.show("doctor", "checking the host");
        host::check(home, &mut report).await;
    }
    display.show("doctor", "checking the fleet");
    let evidence = fleet::check(location, &mut report).await;
    drop(display);

    match args.output {
        Some(format) => print_data(&json!(report), format)?,
        None => {
            for Check { subject, verdict, message } in &report.checks {
                let word = match verdict {
                    Verdict::Ok => "ok",
                    Verdict::Note => "note",
                    Verdict::Fail => "FAIL",
                };
                say!("{word:<5} {subject}: {}", printable(message))?;
            }
        }
    }
    if let Some((home, file)) = home.zip(args.bundle) {
        bundle::write(home, &file, &report, evidence)?;
        note!("Wrote {}. It holds names and addresses, and no secret.", file.display());
    }
    let failed = report.checks.iter().filter(|check| check.verdict == Verdict::Fail).count();
    ensure!(failed == 0, "{failed} of {} checks failed", report.checks.len());
    Ok(())
}
