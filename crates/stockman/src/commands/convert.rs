//! `convert`. It needs no manager.

use anyhow::{Result, ensure};
use serde_json::Value;
use stockman_devices::{convert::Converted, text};

use crate::{cli::Convert, manifests, say};

pub fn convert(args: &Convert) -> Result<()> {
    let (files, documents): (Vec<String>, Vec<Value>) =
        manifests::values(&args.files)?.into_iter().unzip();
    let mut failures = 0;
    let converted = stockman_devices::convert::convert(&documents);
    for ((file, old), Converted { object, notes }) in files.iter().zip(&documents).zip(converted) {
        let tell = |level: &str, message: &str| {
            let line = format!(
                "{level}: {file}: {}/{}: {message}",
                text(&old["kind"]).to_lowercase(),
                text(&old["metadata"]["name"])
            );
            eprintln!("{}", line.replace(char::is_control, " "));
        };
        match object {
            Ok(object) => {
                notes.iter().for_each(|note| tell("note", note));
                object.iter().try_for_each(|own| {
                    anyhow::Ok(say!("---\n{}", serde_saphyr::to_string(own)?.trim_end())?)
                })?;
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
