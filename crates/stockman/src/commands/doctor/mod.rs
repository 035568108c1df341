//! `doctor`: what is wrong with this host or the fleet, and what to do about it.

mod bundle;
mod fleet;
mod host;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::print_data;
use crate::{cli::Doctor, home::Home, progress::Board, say};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Worth knowing, and no fault.
    Note,
    Fail,
}

#[derive(Default, Serialize)]
struct Report {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    subject: String,
    verdict: Verdict,
    message: String,
}

impl Report {
    fn add(&mut self, subject: &str, verdict: Verdict, message: impl Into<String>) {
        self.checks.push(Check { subject: subject.to_owned(), verdict, message: message.into() });
    }

    fn check(&mut self, subject: &str, result: Result<String>) {
        match result {
            Ok(message) => self.add(subject, Verdict::Ok, message),
            Err(error) => self.add(subject, Verdict::Fail, crate::explain(&error)),
        }
    }
}

pub async fn doctor(home: &Home, args: Doctor) -> Result<()> {
    let (mut report, mut board) = (Report::default(), Board::new());
    board.show("doctor", "checking the host");
    host::check(home, &mut report).await;
    board.show("doctor", "checking the fleet");
    let evidence = fleet::check(home, &mut report).await;
    drop(board);

    match args.output {
        Some(format) => print_data(&json!(report), format)?,
        None => {
            for Check { subject, verdict, message } in &report.checks {
                let word = match verdict {
                    Verdict::Ok => "ok",
                    Verdict::Note => "note",
                    Verdict::Fail => "FAIL",
                };
                say!("{word:<5} {subject}: {}", message.replace(char::is_control, " "))?;
            }
        }
    }
    if let Some(file) = args.bundle {
        bundle::write(home, &file, &report, evidence)?;
        eprintln!("Wrote {}. It holds names and addresses, and no secret.", file.display());
    }
    let failed = report.checks.iter().filter(|check| check.verdict == Verdict::Fail).count();
    ensure!(failed == 0, "{failed} of {} checks failed", report.checks.len());
    Ok(())
}
