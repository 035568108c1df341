//! Kubernetes' rules for names, labels and taints.

use std::collections::BTreeSet;

use super::Problem;
use crate::{StringMap, Taint};

fn is_word(text: &str, longest: usize, inside: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inside.contains(c))
}

fn is_dns_label(text: &str, longest: usize) -> bool {
    is_word(text, longest, "-") && text == text.to_ascii_lowercase()
}

pub fn dns_label(field: &str, name: &str, longest: usize) -> Result<(), Problem> {
    if is_dns_label(name, longest) {
        return Ok(());
    }
    let rule = format!("use at most {longest} lower-case letters, digits and inner dashes");
    Err(Problem::new(field, format!("{name:?} is not a valid name; {rule}")))
}

pub fn subdomain(field: &str, name: &str) -> Result<(), Problem> {
    if name.len() > 253 {
        return Err(Problem::new(field, "a name has at most 253 characters"));
    }
    name.split('.').try_for_each(|part| dns_label(field, part, 253))
}

/// Each name is a DNS label, and none repeats.
pub fn distinct<'a>(field: &str, names: impl Iterator<Item = &'a String>) -> Result<(), Problem> {
    let mut seen = BTreeSet::new();
    for name in names {
        dns_label(field, name, 63)?;
        if !seen.insert(name) {
            return Err(Problem::new(field, format!("{name:?} is listed twice; remove one")));
        }
    }
    Ok(())
}

pub fn label(field: &str, key: &str, value: &str) -> Result<(), Problem> {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    let rule = "use at most 63 letters, digits and inner '-', '_' or '.'";
    let valid_prefix = prefix.len() <= 253 && prefix.split('.').all(|part| is_dns_label(part, 63));
    if !valid_prefix || !is_word(name, 63, "-_.") {
        let message =
            format!("{key:?} is not a valid key; {rule}, after an optional domain and '/'");
        return Err(Problem::new(field, message));
    }
    if !value.is_empty() && !is_word(value, 63, "-_.") {
        return Err(Problem::new(field, format!("{value:?} is not a valid value; {rule}")));
    }
    Ok(())
}

pub fn as_label_value(text: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let value: String = text.chars().map(allowed).take(63).collect();
    value.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}

pub fn labels(field: &str, labels: &StringMap) -> Result<(), Problem> {
    labels.iter().try_for_each(|(key, value)| label(field, key, value))
}

pub fn taints(field: &str, taints: &[Taint]) -> Result<(), Problem> {
    const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
    let mut seen = BTreeSet::new();
    for (index, taint) in taints.iter().enumerate() {
        let field = format!("{field}[{index}]");
        label(&field, &taint.key, taint.value.as_deref().unwrap_or_default())?;
        if !EFFECTS.contains(&taint.effect.as_str()) {
            let field = format!("{field}.effect");
            return Err(Problem::unknown(&field, "effect", &taint.effect, EFFECTS));
        }
        if !seen.insert(taint.id()) {
            return Err(Problem::new(field, format!("{} is listed twice; remove one", taint.id())));
        }
    }
    Ok(())
}

pub fn host_key(field: &str, line: &str) -> Result<(), Problem> {
    if line.split_whitespace().any(|word| word.starts_with("AAAA")) {
        return Ok(());
    }
    Err(Problem::new(field, "write the line in the host's /etc/ssh/ssh_host_ed25519_key.pub"))
}
