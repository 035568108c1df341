//! A changed field, old and new, in lines.

use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use stockman_api::diff::FieldChange;

/// An add-on's manifests would fill the screen. `-o json` has all.
const MOST_LINES: usize = 40;
const LONGEST_VALUE: usize = 200;

fn short(text: &str) -> String {
    let shown: String = text.chars().take(LONGEST_VALUE).collect();
    if shown.len() < text.len() { shown + "…" } else { shown }
}

pub fn lines(FieldChange { path, old, new, hidden }: &FieldChange) -> Vec<String> {
    let sign = match (old, new) {
        (Value::Null, _) => '+',
        (_, Value::Null) => '-',
        _ => '~',
    };
    let whole = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let is_long = |value: &Value| {
        value.as_str().is_some_and(|text| text.contains('\n'))
            || whole(value).chars().count() > LONGEST_VALUE
    };
    let values = match sign {
        _ if *hidden => "(hidden)".to_owned(),
        _ if is_long(old) || is_long(new) => {
            return [format!("  {sign} {path}:")]
                .into_iter()
                .chain(changed_lines(old, new))
                .collect();
        }
        '+' => new.to_string(),
        '-' => old.to_string(),
        _ => format!("{old} → {new}"),
    };
    vec![format!("  {sign} {path}: {values}")]
}

fn changed_lines(old: &Value, new: &Value) -> Vec<String> {
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => format!("{other:#}\n"),
    };
    let (old, new) = (text(old), text(new));
    let line = |change: similar::Change<&str>| match change.tag() {
        ChangeTag::Equal => None,
        ChangeTag::Delete => Some(format!("      - {}", short(change.value().trim_end()))),
        ChangeTag::Insert => Some(format!("      + {}", short(change.value().trim_end()))),
    };
    let diff =
        TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let mut lines: Vec<String> = diff.iter_all_changes().filter_map(line).collect();
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("      and {more} more lines, which `-o json` has"));
    }
    lines
}
