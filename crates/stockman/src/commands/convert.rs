//! `convert`. It needs no manager.

use anyhow::{Result, ensure};
use serde_json::Value;
use stockman_devices::{convert::Converted, text};

use crate::{
    cli::Convert,
    manifests,
    terminal::{note, printable, say},
};

pub fn convert(args: &Convert) -> Result<()> {
    let (files, documents): (Vec<String>, Vec<Value>) =
        manifests::values(&args.files, args.recursion)?.into_iter().unzip();
    let mut failures = 0;
    let converted = stockman_devices::convert::convert(&documents);
    for ((file, old), Converted { object, notes }) in files.iter().zip(&documents).zip(converted) {
        let tell = |level: &str, message: &str| {
            let line = format!(
                "{level}: {file}: {}/{}: {message}",
                text(&old["kind"]).to_lowercase(),
                text(&old["metadata"]["name"])
            );
            note!("{}", printable(&line));
        };
        match object {
            Ok(object) => {
                notes.iter().for_each(|note| tell("note", note));
                for new in object.iter() {
                    say!("---\n{}", serde_saphyr::to_string(new)?.trim_end())?;
                }
            }
            Err(cause) => {
                tell("not converted", &cause.to_string());
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} objects were left out", documents.len());
    Ok(())
}
