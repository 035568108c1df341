//! An add-on with its sources' data, laid out as a chart and values for Helm.

use std::{cmp::Reverse, fmt::Display};

use base64::prelude::*;
use serde_json::{Value, json};
use stockman_api::{Addon, Source, SourceData, manifest};

use crate::{
    error::{Error, Result},
    jail::Jail,
};

/// Manifests pass through as they are. They are never a template.
const WRAPPER: &str = "{{ range $path, $_ := .Files.Glob \"manifests/*\" }}\n---\n{{ $.Files.Get $path }}\n{{ end }}\n";
const LONGEST_MESSAGE: usize = 600;
/// Hiding anything shorter would blot out ordinary words and numbers.
const SHORTEST_SECRET: usize = 4;

pub struct Material {
    pub addon: Addon,
    pub sources: Vec<(Source, SourceData)>,
}

impl Material {
    fn data(&self, source: &Source) -> Result<&SourceData> {
        let found = self.sources.iter().find(|(held, _)| held == source).map(|(_, data)| data);
        found.ok_or_else(|| Error::NoSource(source.clone()))
    }

    fn secret_values(&self) -> Result<Value> {
        let Some(source) = self.addon.values_secret.clone().map(Source::Secret) else {
            return Ok(json!({}));
        };
        let text = self.data(&source)?.get(Addon::VALUES_KEY);
        let text = text.ok_or_else(|| Error::NoValues(source.clone()))?;
        let read = manifest::values_as_kubectl(&text.0).ok().and_then(|mut all| all.pop());
        read.ok_or(Error::UnreadableValues(source))
    }

    /// Returns the arguments that end a `template` or an `upgrade`.
    pub(crate) fn lay_out(&self, jail: &Jail) -> Result<Vec<String>> {
        let addon = &self.addon;
        jail.write("values.json", addon.values.clone().unwrap_or(json!({})).to_string())?;
        jail.write("secret.json", self.secret_values()?.to_string())?;
        let mut args = vec![
            format!("--namespace={}", addon.namespace()),
            "--values=/values.json".to_owned(),
            "--values=/secret.json".to_owned(),
        ];
        let chart = match (&addon.chart, &addon.config_map) {
            (Some(chart), _) => {
                args.push(format!("--version={}", chart.version));
                if chart.repository.starts_with("oci://") {
                    format!("{}/{}", chart.repository.trim_end_matches('/'), chart.name)
                } else {
                    args.push(format!("--repo={}", chart.repository));
                    chart.name.clone()
                }
            }
            (None, Some(name)) => {
                let files = self.data(&Source::ConfigMap(name.clone()))?;
                match files.iter().find(|(key, _)| key.ends_with(".tgz")) {
                    Some((_, archive)) => {
                        if files.len() > 1 {
                            return Err(Error::ChartAndMore(name.clone()));
                        }
                        jail.write("chart.tgz", &archive.0)?;
                        "/chart.tgz".to_owned()
                    }
                    None => wrap(jail, files.iter().map(|(key, content)| (&**key, &*content.0)))?,
                }
            }
            (None, None) => {
                wrap(jail, addon.manifests.iter().map(|text| ("manifests", text.as_bytes())))?
            }
        };
        args.extend(["--".to_owned(), addon.name.clone(), chart]);
        Ok(args)
    }

    /// Returns one line for a status, with nothing of the Secret in it.
    pub fn describe(&self, error: &impl Display) -> String {
        let mut secrets = Vec::new();
        if let Ok(values) = self.secret_values() {
            collect_spellings(&values, &mut secrets);
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        // Otherwise a secret that is part of a longer one would leave the rest of that to be read.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let mut text = error.to_string();
        for secret in secrets {
            text = text.replace(&secret, "<hidden>");
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        words.join(" ").chars().take(LONGEST_MESSAGE).collect()
    }
}

/// Adds each way in which a message may quote one of the values.
fn collect_spellings(value: &Value, spellings: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.values().for_each(|field| collect_spellings(field, spellings))
        }
        Value::Array(items) => items.iter().for_each(|item| collect_spellings(item, spellings)),
        Value::String(text) => {
            spellings.push(BASE64_STANDARD.encode(text));
            for word in text.split_whitespace() {
                spellings.push(word.to_owned());
                // Helm and API servers both escape what they put between quotation marks.
                spellings.push(word.replace('\\', "\\\\").replace('"', "\\\""));
            }
        }
        Value::Number(number) => spellings.push(number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}

/// Makes a chart of plain manifests, and returns its path in the jail.
fn wrap<'a>(jail: &Jail, files: impl Iterator<Item = (&'a str, &'a [u8])>) -> Result<String> {
    let mut objects = 0;
    for (name, content) in files {
        let parsed = manifest::values_as_kubectl(content).map_err(|error| {
            Error::UnreadableFile { file: name.to_owned(), source: error.into() }
        })?;
        for object in parsed {
            let is_whole = ["/apiVersion", "/kind", "/metadata/name"]
                .iter()
                .all(|field| object.pointer(field).is_some_and(Value::is_string));
            if !is_whole {
                return Err(Error::IncompleteObject(name.to_owned()));
            }
            jail.write(&format!("chart/manifests/{objects:05}"), object.to_string())?;
            objects += 1;
        }
    }
    // It would uninstall all that is there.
    if objects == 0 {
        return Err(Error::NoObjects);
    }
    jail.write("chart/Chart.yaml", "{apiVersion: v2, name: manifests, version: 0.0.0}")?;
    jail.write("chart/templates/all.yaml", WRAPPER)?;
    Ok("/chart".to_owned())
}
