//! The support bundle. No Secret or ConfigMap is read, and of other objects only listed text is kept.

use std::path::Path;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use stockman_disk as disk;
use stockman_supervisor::logs;

use super::{fleet::Evidence, report::Report};
use crate::home::Home;

const LOG_LINES: usize = 5_000;
const LEFT_OUT: &str = "(left out)";
/// Users write what they like below these, passwords included.
const FREE_FORM: [&str; 10] = [
    "annotations",
    "managedFields",
    "values",
    "manifests",
    "value",
    "native",
    "node",
    "template",
    "extraArgs",
    "admissionConfiguration",
];
/// The only fields whose text is kept.
const PLAIN: [&str; 24] = [
    "apiVersion",
    "kind",
    "name",
    "namespace",
    "uid",
    "creationTimestamp",
    "deletionTimestamp",
    "finalizers",
    "provider",
    "site",
    "zone",
    "zones",
    "subnet",
    "cidr",
    "version",
    "machineType",
    "providerID",
    "role",
    "phase",
    "address",
    "type",
    "status",
    "reason",
    "message",
];

fn scrub(field: &str, value: &mut Value) {
    match value {
        _ if FREE_FORM.contains(&field) => *value = json!(LEFT_OUT),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, inner)| scrub(name, inner)),
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(field, item)),
        Value::String(_) if !PLAIN.contains(&field) && !field.ends_with("Time") => {
            *value = json!(LEFT_OUT)
        }
        _ => {}
    }
}

pub fn write(home: &Home, file: &Path, report: &Report, evidence: Evidence) -> Result<()> {
    let log = logs::read(&home.manager_log(), None, LOG_LINES).map(|chunk| chunk.text);
    let about = json!({ "version": env!("CARGO_PKG_VERSION"), "checks": report.checks });
    let mut parts = vec![
        ("doctor.json".to_owned(), format!("{about:#}")),
        ("manager.log".to_owned(), log.unwrap_or_else(|error| error.to_string())),
        ("metrics.txt".to_owned(), evidence.metrics),
    ];
    for (kind, objects) in evidence.objects {
        let mut all = json!(objects);
        scrub("", &mut all);
        parts.push((format!("{}.json", kind.resource().plural), format!("{all:#}")));
    }
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, text) in parts {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("stockman-support/{name}"), text.as_bytes())?;
    }
    Ok(disk::write(&std::path::absolute(file)?, archive.into_inner()?.finish()?)?)
}
