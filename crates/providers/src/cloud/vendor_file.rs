//! Reads the INI and YAML files that vendors' clients keep. They hold secrets, so an error names a
//! line or a key, and quotes no value.

use std::collections::BTreeMap;

use serde_json::Value;
use stockman_api::{StringMap, manifest};

/// Each section's settings, with their names in lower case.
pub type Ini = BTreeMap<String, StringMap>;

/// Reads the dialect of Python's `configparser`, which the AWS, Google and Azure CLIs share. The INI
/// crates misread its indentation, and can then take one profile's keys for another's.
pub fn ini(text: &str) -> Result<Ini, String> {
    let mut file = Ini::new();
    let mut section = "";
    // The lines that are indented below `s3 =` are that service's alone.
    let mut parent_indent = None;
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let indent = line.len() - line.trim_start().len();
        let content = without_comment(line).trim();
        if content.is_empty() || parent_indent.is_some_and(|parent| indent > parent) {
            continue;
        }
        parent_indent = None;
        if let Some(name) = content.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.trim();
            continue;
        }
        let Some((key, value)) = content.split_once(['=', ':']) else {
            return Err(format!(
                "line {number} is no setting; write NAME = VALUE, or start it with #"
            ));
        };
        let value = without_quotes(value.trim());
        parent_indent = value.is_empty().then_some(indent);
        let settings = file.entry(section.to_owned()).or_default();
        let earlier = settings.insert(key.trim().to_lowercase(), value.to_owned());
        if earlier.is_some_and(|earlier| earlier != value) {
            return Err(format!(
                "line {number} gives a setting a second value; remove one of them"
            ));
        }
    }
    Ok(file)
}

fn without_comment(line: &str) -> &str {
    let mut before = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    before.find(|start| start.is_empty() || start.ends_with([' ', '\t'])).unwrap_or(line)
}

fn without_quotes(value: &str) -> &str {
    let within = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(value)
}

/// Returns the last document that is not empty. An error completes "FILE …".
pub fn yaml(text: &str) -> Result<Value, String> {
    match manifest::read_yaml::<Value>(text.as_bytes()) {
        Ok(documents) => Ok(documents.into_iter().rfind(|one| !one.is_null()).unwrap_or_default()),
        Err(manifest::Error::Syntax { line: Some(line), .. }) => Err(format!(
            "is not YAML at line {line}; look for a tab, a repeated key or an open quote"
        )),
        Err(_) => Err("is not YAML".to_owned()),
    }
}

/// The first of those settings that YAML has changed, as it reads an unquoted `0123` or `1e10` as a
/// number. `text` is the file that they came from.
pub fn misread_key<'s>(
    settings: impl IntoIterator<Item = (&'s String, &'s Value)>,
    text: &str,
) -> Option<&'s String> {
    let was_typed = |value: &Value| {
        let read = value.to_string();
        text.split(|c: char| c.is_whitespace() || ",:}".contains(c)).any(|word| word == read)
    };
    let mut unquoted =
        settings.into_iter().filter(|(_, value)| value.is_number() || value.is_boolean());
    unquoted.find(|(_, value)| !was_typed(value)).map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::strings;

    #[test]
    fn an_ini_file_reads_the_same_however_it_was_typed() {
        let clean = strings([("key", "a#b="), ("region", "north"), ("s3", "")]);
        for text in [
            "[default]\nkey = a#b=\nregion = north\ns3 =",
            "\u{feff}[default] # work\r\n  # mine =\r\n  KEY: a#b=\r\n  s3 =\r\n  region='north'",
            "[default]\nkey = a#b= ; checked\nregion = north\ns3 =\n# faster\n  region = south",
            "[default]\nkey = a#b=\ns3 =\n[default]\nregion = north\nkey = a#b=",
        ] {
            assert_eq!(ini(text), Ok([("default".to_owned(), clean.clone())].into()), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_line_is_named_and_not_quoted() {
        for text in ["[default]\nkey = a\nhush\n[prod]\nkey = b", "[default]\nkey = a\nkey = hush"]
        {
            let problem = ini(text).unwrap_err();
            assert!(problem.starts_with("line 3 ") && !problem.contains("hush"), "{problem}");
        }
        let problem = yaml("a: 1\nb: hush\nb: hush\n").unwrap_err();
        assert!(problem.contains("at line 3;") && !problem.contains("hush"), "{problem}");
    }

    #[test]
    fn an_unquoted_value_counts_only_if_it_is_read_as_it_was_typed() {
        let is_misread = |typed: &str| {
            let text = format!("{{user: me, password: {typed}}}");
            misread_key(yaml(&text).unwrap().as_object().unwrap(), &text).is_some()
        };
        assert_eq!(["0123456", "1e10", "1.50", "0x1F", "1_000", "True"].map(is_misread), [true; 6]);
        assert_eq!(["1234", "'0123'", "true", "hush"].map(is_misread), [false; 4]);
    }
}
