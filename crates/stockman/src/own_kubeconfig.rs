//! Adds a context to the user's own kubeconfig, and leaves the rest of the file as it is.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use stockman_api::manifest;

const CURRENT: &str = "current-context";
/// Each list of a kubeconfig, with the field that holds an entry's content.
const LISTS: [(&str, &str); 3] =
    [("clusters", "cluster"), ("contexts", "context"), ("users", "user")];

pub struct OwnKubeconfig {
    pub path: PathBuf,
    /// kubectl reads further files, of which one may name the current context.
    has_others: bool,
}

impl OwnKubeconfig {
    /// Fails for a file that cannot be merged into, so that no credential is issued in vain.
    pub fn find() -> Result<Self> {
        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let mut listed: Vec<PathBuf> = std::env::split_paths(&variable).collect();
        listed.retain(|path| !path.as_os_str().is_empty());
        // Of several files, the first to have an entry of some name counts.
        let path = match listed.iter().find(|path| path.exists()).or(listed.first()) {
            Some(path) => path.clone(),
            None => std::env::home_dir()
                .context("you have no home folder; set KUBECONFIG")?
                .join(".kube/config"),
        };
        let found = Self { path: std::path::absolute(path)?, has_others: listed.len() > 1 };
        parse(&found.read()?).with_context(|| found.path.display().to_string())?;
        Ok(found)
    }

    fn read(&self) -> Result<Vec<u8>> {
        Ok(stockman_disk::optional(fs_err::read(&self.path))?.unwrap_or_default())
    }

    /// Puts the one context of `issued` under that name. Returns true if it is the current one.
    pub fn add(&self, name: &str, issued: &str) -> Result<bool> {
        let folder = self.path.parent().unwrap_or(&self.path);
        if !folder.exists() {
            stockman_disk::create_dir(folder, stockman_disk::PRIVATE)?;
        }
        // kubectl takes the same lock. The file is removed when this is dropped.
        let lock = format!("{}.lock", self.path.file_name().unwrap_or_default().to_string_lossy());
        let _lock = tempfile::Builder::new()
            .prefix(&lock)
            .rand_bytes(0)
            .tempfile_in(folder)
            .with_context(|| {
                format!(
                    "cannot lock {}; if no other program is changing it, remove {lock} beside it",
                    self.path.display()
                )
            })?;
        let (text, is_current) =
            merge(&self.read()?, name, &parse(issued.as_bytes())?, !self.has_others)?;
        // A link, as into a repository of dotfiles, stays a link.
        let real = stockman_disk::optional(fs_err::canonicalize(&self.path))?;
        stockman_disk::write(real.as_ref().unwrap_or(&self.path), text)?;
        Ok(is_current)
    }
}

fn parse(bytes: &[u8]) -> Result<Value> {
    // The parser's own message would quote the line, which may hold a key.
    let documents = manifest::values_as_kubectl(bytes).ok();
    let config = match documents
        .context("it is neither YAML nor JSON; `kubectl config view` says where")?
        .as_slice()
    {
        [] => json!({}),
        [one] if one.is_object() && (one["kind"].is_null() || one["kind"] == "Config") => {
            one.clone()
        }
        _ => bail!("it is not one kubeconfig; set KUBECONFIG to another file"),
    };
    for (list, _) in LISTS {
        ensure!(config[list].is_null() || config[list].is_array(), "{list} is no list; correct it");
    }
    Ok(config)
}

/// Returns the new text, and whether the context is its current one.
fn merge(before: &[u8], name: &str, issued: &Value, may_choose: bool) -> Result<(String, bool)> {
    let mut config = parse(before)?;
    let is_new = config == json!({});
    let mut lines = Lines::of(before);
    for (list, field) in LISTS {
        let mut entries = config[list].as_array().cloned().unwrap_or_default();
        let place = entries.iter().position(|entry| entry["name"] == name);
        let old = place.map(|place| entries.remove(place));
        let mut content = issued[list][0][field].clone();
        if field == "context" {
            // The namespace that the user has chosen stays.
            content =
                old.map(|old| old[field].clone()).filter(Value::is_object).unwrap_or(json!({}));
            content["cluster"] = json!(name);
            content["user"] = json!(name);
        }
        let entry = json!({ "name": name, field: content });
        lines.put_entry(list, place, &serde_saphyr::to_string(&[&entry])?);
        entries.insert(0, entry);
        config[list] = entries.into();
    }
    let mut fields =
        if is_new { vec![("apiVersion", "v1"), ("kind", "Config")] } else { Vec::new() };
    if may_choose && config[CURRENT].as_str().is_none_or(str::is_empty) {
        fields.push((CURRENT, name));
    }
    for (key, value) in fields {
        config[key] = json!(value);
        lines.put_field(key, &json!(value).to_string());
    }
    // Editing lines keeps comments and layout. Where that does not give the right content, as in a
    // file of JSON, the whole is written afresh, as kubectl would.
    let text = match lines.text() {
        edited if parse(edited.as_bytes()).is_ok_and(|read| read == config) => edited,
        _ if before.trim_ascii_start().starts_with(b"{") => {
            serde_json::to_string_pretty(&config)? + "\n"
        }
        _ => serde_saphyr::to_string(&config)?,
    };
    Ok((text, config[CURRENT] == name))
}

/// A YAML file in block style.
struct Lines {
    lines: Vec<String>,
    ending: &'static str,
}

impl Lines {
    fn of(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::to_owned).collect();
        Self { lines, ending: if text.contains("\r\n") { "\r\n" } else { "\n" } }
    }

    fn text(&self) -> String {
        self.lines.join(self.ending) + self.ending
    }

    /// Sets what stands on a top-level key's own line, and returns that line's index.
    fn put_field(&mut self, key: &str, value: &str) -> usize {
        let start = format!("{key}:");
        let at = self.lines.iter().position(|line| line.starts_with(&start)).unwrap_or_else(|| {
            self.lines.push(String::new());
            self.lines.len() - 1
        });
        let comment = self.lines[at].find(" #").map_or("", |from| &self.lines[at][from..]);
        self.lines[at] = format!("{}{comment}", format!("{start} {value}").trim_end());
        at
    }

    /// Puts `entry` first in the list, and takes out the one that was at the index `replaced`.
    fn put_entry(&mut self, list: &str, replaced: Option<usize>, entry: &str) {
        let first = self.put_field(list, "") + 1;
        let is_remark = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
        let is_inside =
            |line: &&String| is_remark(line) || line.starts_with([' ', '-']) && *line != "---";
        let end = first + self.lines[first..].iter().take_while(is_inside).count();
        let old: Vec<String> = self.lines.drain(first..end).collect();
        let depth = old
            .iter()
            .find(|line| !is_remark(line))
            .map_or(0, |line| line.len() - line.trim_start().len());
        let indent = " ".repeat(depth);
        let mut new: Vec<String> = entry.lines().map(|line| format!("{indent}{line}")).collect();
        let mut begun = 0_usize;
        for line in old {
            begun += usize::from(line.starts_with(&format!("{indent}-")));
            if is_remark(&line) || begun.checked_sub(1) != replaced {
                new.push(line);
            }
        }
        self.lines.splice(first..first, new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "# Mine.\napiVersion: v1\nkind: Config\ncurrent-context: work # for now\nclusters:\n  # At the office.\n  - name: work\n    cluster: {server: 'https://work'}\ncontexts:\n- context:\n    cluster: work\n  name: work\nusers: []\nx-unknown: kept\n";

    fn merged(before: &str, server: &str) -> (String, bool) {
        let issued =
            stockman_pki::kubeconfig::of("x", json!({ "server": server }), json!({ "token": "t" }));
        merge(before.as_bytes(), "demo", &issued, true).unwrap()
    }

    #[test]
    fn every_line_of_the_users_stays_and_a_second_merge_replaces_the_first() {
        for before in [OWN.to_owned(), format!("\u{feff}{}", OWN.replace('\n', "\r\n"))] {
            let (once, is_current) = merged(&before, "https://old");
            assert!(!is_current);
            let chosen = once.replace("cluster: demo", "cluster: demo\n    namespace: shop");
            let (twice, _) = merged(&chosen, "https://new");
            for line in OWN.lines().filter(|line| *line != "users: []") {
                assert!(twice.lines().any(|kept| kept == line), "{line:?} is not in {twice}");
            }
            let config = parse(twice.as_bytes()).unwrap();
            let servers = config["clusters"]
                .as_array()
                .unwrap()
                .iter()
                .map(|entry| &entry["cluster"]["server"]);
            assert_eq!(Vec::from_iter(servers), ["https://new", "https://work"]);
            assert_eq!(
                config["contexts"][0]["context"],
                json!({ "cluster": "demo", "user": "demo", "namespace": "shop" })
            );
        }
    }

    #[test]
    fn a_file_with_no_current_context_gets_this_one_and_json_stays_json() {
        for before in [
            "",
            "# Empty.\n",
            "current-context: \"\"\nclusters: null\n",
            r#"{"users": [{"name": "ann"}]}"#,
        ] {
            let (text, is_current) = merged(before, "https://new");
            assert!(is_current, "{text}");
            assert_eq!(text.starts_with('{'), before.starts_with('{'));
            assert_eq!(text.contains("ann"), before.contains("ann"));
            assert_eq!(parse(text.as_bytes()).unwrap()["users"][0]["user"]["token"], "t");
        }
    }

    #[test]
    fn what_is_no_kubeconfig_is_refused_without_being_quoted() {
        for bad in ["token: secret: [", "kind: Pod", "users: secret", "a: 1\n---\nb: 2"] {
            let error = parse(bad.as_bytes()).unwrap_err();
            assert!(!format!("{error:#}").contains("secret"), "{error:#}");
        }
    }
}
