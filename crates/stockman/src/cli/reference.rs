//! Generates docs/reference, and fails while that is out of date.

use std::path::Path;

use clap::Command;
use serde_json::{Value, json};
use stockman_api::Kind;

const NOTE: &str = "Generated from the source by `REWRITE=1 cargo xtask quick reference`.";

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

fn command(described: &Command, above: &str) -> String {
    let name = format!("{above} {}", described.get_name());
    if described.has_subcommands() {
        return described.get_subcommands().map(|below| command(below, &name)).collect();
    }
    let row = |argument: &clap::Arg| {
        let takes_value = argument.get_action().takes_values();
        let value = argument.get_value_names().map(|names| names[0].to_string());
        let value = value.unwrap_or(argument.get_id().as_str().to_uppercase());
        let short = argument.get_short().map(|short| format!("-{short},"));
        let parts = [
            short,
            argument.get_long().map(|long| format!("--{long}")),
            takes_value.then_some(value),
        ];
        let spelling = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let mut notes: Vec<String> =
            argument.get_help().map(ToString::to_string).into_iter().collect();
        let choices: Vec<_> = argument
            .get_possible_values()
            .iter()
            .map(|choice| choice.get_name().to_owned())
            .collect();
        notes.extend(
            (takes_value && !choices.is_empty()).then(|| format!("One of {}", choices.join(", "))),
        );
        let defaults = argument.get_default_values().iter().filter(|_| takes_value);
        notes.extend(defaults.map(|default| format!("Default: `{}`", default.display())));
        notes.extend(argument.get_env().map(|variable| format!("Or set `{}`", variable.display())));
        format!("| `{}` | {} |\n", cell(&spelling), cell(&notes.join(". ")))
    };
    let rows: String =
        described.get_arguments().filter(|argument| !argument.is_hide_set()).map(row).collect();
    let table =
        if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") };
    let about = described.get_about().map(ToString::to_string).unwrap_or_default();
    let help = described.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples: String =
        help.lines().skip(1).map(|line| format!("$ {}\n", line.trim())).collect();
    format!("\n## {name}\n\n{about}.\n\n```console\n{examples}```\n{table}")
}

fn fields(schema: &Value, above: &str) -> String {
    let row = |(name, field): (&String, &Value)| {
        let (path, inner) = match field["type"].as_str() {
            Some("array") => (format!("{above}.{name}[]"), &field["items"]),
            _ => (format!("{above}.{name}"), field),
        };
        let kind = inner["enum"]
            .as_array()
            .map(|all| all.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "));
        let mut kind = kind.unwrap_or(inner["type"].as_str().unwrap_or("any").to_owned());
        if schema["required"].as_array().is_some_and(|all| all.contains(&json!(name))) {
            kind += ", required";
        }
        let default = field.get("default").filter(|value| !value.is_object() && !value.is_array());
        let default = default.map_or(String::new(), |value| format!(" Default: `{value}`."));
        let about =
            cell(&format!("{}{default}", field["description"].as_str().unwrap_or_default()));
        let below = if name == "conditions" { String::new() } else { fields(inner, &path) };
        format!("| `{}` | {kind} | {about} |\n{below}", &path[1..])
    };
    schema["properties"].as_object().into_iter().flatten().map(row).collect()
}

fn kind(kind: &Kind) -> String {
    let resource = kind.resource();
    let crd = json!(kind.crd());
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let about = schema["description"].as_str().unwrap_or_default();
    let name = resource.kind;
    let version = resource.api_version;
    let rows = fields(schema, "");
    format!(
        "\n## {name}\n\n`{version}`. {about}\n\n| Field | Type | Meaning |\n|---|---|---|\n{rows}"
    )
}

#[test]
fn the_reference_is_up_to_date() {
    let grammar = super::grammar();
    let shown = grammar.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    let commands: String = shown.map(|subcommand| command(subcommand, "stockman")).collect();
    let everywhere = "Every command takes `--home DIR` and `--cache DIR`.";
    let kinds = Kind::ALL.iter().filter(|kind| kind.resource().group == "stockman.dev");
    let others = "[The four schemas](../schemas.md) cover the Machine API's kinds.";
    let pages = [
        ("commands.md", format!("# Command reference\n\n{NOTE}\n{everywhere}\n{commands}")),
        (
            "fields.md",
            format!(
                "# Field reference\n\n{NOTE}\n{others}\n{}",
                kinds.map(kind).collect::<String>()
            ),
        ),
    ];
    for (name, page) in pages {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference").join(name);
        if std::env::var_os("REWRITE").is_some() {
            std::fs::write(&path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "{name} is out of date. {NOTE}");
    }
}
