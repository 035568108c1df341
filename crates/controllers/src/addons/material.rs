//! An add-on with its sources' data, laid out as a chart and values for Helm.

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use stockman_api::{Addon, Source, SourceData, manifest};

use super::jail::Jail;

/// Manifests pass through as they are. They are never a template.
const WRAPPER: &str = "{{ range $path, $_ := .Files.Glob \"manifests/*\" }}\n---\n{{ $.Files.Get $path }}\n{{ end }}\n";
const LONGEST_MESSAGE: usize = 600;

pub struct Material {
    pub addon: Addon,
    pub sources: Vec<(Source, SourceData)>,
}

impl Material {
    fn data(&self, source: &Source) -> Result<&SourceData> {
        let found = self.sources.iter().find(|(own, _)| own == source).map(|(_, data)| data);
        found.with_context(|| format!("there is no {source}; create it in the Cluster's namespace"))
    }

    fn secret_values(&self) -> Result<Value> {
        let Some(source) = self.addon.values_secret.clone().map(Source::Secret) else {
            return Ok(json!({}));
        };
        let text = self.data(&source)?.get(Addon::VALUES_KEY);
        let text =
            text.with_context(|| format!("{source} has no key {}; add it", Addon::VALUES_KEY))?;
        // The parser's own message could quote a password.
        let read = manifest::values_as_kubectl(&text.0).ok().and_then(|mut all| all.pop());
        read.with_context(|| {
            format!("the {} of {source} is empty, or is not YAML", Addon::VALUES_KEY)
        })
    }

    /// Returns the arguments that end a `template` or an `upgrade`.
    pub fn lay_out(&self, jail: &Jail) -> Result<Vec<String>> {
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
                        ensure!(
                            files.len() == 1,
                            "ConfigMap {name} holds a chart and more; keep only the chart"
                        );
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

    /// One line for a status, with nothing of the Secret in it.
    pub fn describe(&self, error: &anyhow::Error) -> String {
        let (mut text, mut open, mut hidden) =
            (format!("{error:#}"), Vec::from_iter(self.secret_values()), Vec::new());
        while let Some(value) = open.pop() {
            match value {
                Value::Object(fields) => open.extend(fields.into_iter().map(|(_, own)| own)),
                Value::Array(items) => open.extend(items),
                Value::String(own) => {
                    hidden.extend(
                        own.split_whitespace()
                            .map(str::to_owned)
                            .chain([BASE64_STANDARD.encode(&own)]),
                    );
                }
                Value::Number(own) => hidden.push(own.to_string()),
                _ => {}
            }
        }
        hidden.sort_by_key(|own| std::cmp::Reverse(own.len()));
        hidden
            .iter()
            .filter(|own| own.len() > 3)
            .for_each(|own| text = text.replace(own, "<hidden>"));
        text.split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(LONGEST_MESSAGE)
            .collect()
    }
}

fn wrap<'a>(jail: &Jail, files: impl Iterator<Item = (&'a str, &'a [u8])>) -> Result<String> {
    let mut objects = 0;
    for (name, content) in files {
        for object in
            manifest::values_as_kubectl(content).map_err(|error| anyhow!("{name}: {error}"))?
        {
            let is_whole = ["/apiVersion", "/kind", "/metadata/name"]
                .iter()
                .all(|own| object.pointer(own).is_some_and(Value::is_string));
            ensure!(
                is_whole,
                "{name}: each object needs an apiVersion, a kind and a metadata.name"
            );
            jail.write(&format!("chart/manifests/{objects:05}"), object.to_string())?;
            objects += 1;
        }
    }
    // It would uninstall all that is there.
    ensure!(objects > 0, "its manifests hold no objects; add some, or remove the add-on");
    jail.write("chart/Chart.yaml", "{apiVersion: v2, name: manifests, version: 0.0.0}")?;
    jail.write("chart/templates/all.yaml", WRAPPER)?;
    Ok("/chart".to_owned())
}
