//! Short names for what the planner names with hashes and counters, so that a transcript changes
//! only when behaviour does.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Captures, Regex};

/// A name, with whatever an instance's id or an etcd member's name adds to its Machine's name.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([a-z0-9-]+)(#[0-9]+|\.uid-[0-9]+)?").unwrap());

#[derive(Default)]
pub struct Names {
    short: BTreeMap<String, String>,
    real: BTreeMap<String, String>,
    counts: BTreeMap<&'static str, u32>,
}

impl Names {
    /// Gives `real` the next name in a series, such as `worker-3`.
    pub fn number(&mut self, real: &str, series: &'static str) {
        let count = self.counts.entry(series).or_default();
        *count += 1;
        let short = format!("{series}-{count}");
        self.add(real, short);
    }

    pub fn add(&mut self, real: &str, short: String) {
        self.real.insert(short.clone(), real.to_owned());
        self.short.insert(real.to_owned(), short);
    }

    pub fn knows(&self, real: &str) -> bool {
        self.short.contains_key(real)
    }

    /// Any name that is not a short one is taken as it is.
    pub fn real<'a>(&'a self, name: &'a str) -> &'a str {
        self.real.get(name).map_or(name, String::as_str)
    }

    pub fn shorten(&self, text: &str) -> String {
        let shorten = |found: &Captures| match self.short.get(&found[1]) {
            Some(short) => short.clone(),
            None => found[1].to_owned(),
        };
        NAME.replace_all(text, shorten).into_owned()
    }
}
