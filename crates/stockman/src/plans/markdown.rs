//! A plan as a comment on a merge request.

use stockman_server::plan::Forecast;

use super::words::{lines, summary};

/// GitHub refuses a comment of more than 65,536 characters.
const LONGEST: usize = 60_000;

/// All that users have written stands in one block of code, which none of it can end.
pub fn markdown(forecast: &Forecast) -> String {
    let (all, mut shown, mut left_out) = (lines(forecast), String::new(), 0);
    for line in &all {
        // In a block of `diff`, the first column decides the colour.
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        let line = match rest.split_once(' ') {
            Some((sign @ ("+" | "-"), rest)) => format!("{sign}{indent} {rest}\n"),
            Some(("~" | "±" | "!", rest)) => format!("!{indent} {rest}\n"),
            _ => format!(" {line}\n"),
        };
        if left_out == 0 && shown.len() + line.len() <= LONGEST {
            shown += &line;
        } else {
            left_out += 1;
        }
    }
    let longest_run = shown.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let mut text = format!("### Stockman's plan\n\n**{}**", summary(forecast));
    if forecast.has_changes() || all.len() > 1 {
        text += &format!("\n\n{fence}diff\n{shown}{fence}");
    }
    if left_out > 0 {
        text += &format!(
            "\n\n**{left_out} more lines do not fit here.** Run `stockman plan` to read them."
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn creating(count: usize, value: &str) -> Forecast {
        let fields = json!([{ "path": "data.x", "old": null, "new": value }]);
        let object = json!({ "object": "configmap/a", "namespace": "b", "change": "created", "fields": fields });
        serde_json::from_value(json!({ "objects": vec![object; count] })).unwrap()
    }

    #[test]
    fn a_users_text_cannot_leave_the_block() {
        let text = markdown(&creating(1, "````\n@everyone <img src=x>"));
        let parts: Vec<&str> = text.split("`````").collect();
        assert_eq!(parts.len(), 3, "{text}");
        assert!(
            parts[1].contains("\n+       @everyone <img src=x>\n") && parts[2].is_empty(),
            "{text}"
        );
    }

    #[test]
    fn a_long_plan_fits_into_a_comment_and_keeps_its_totals() {
        let text = markdown(&creating(5000, "value"));
        assert!(
            text.len() < 65_536 && text.contains("5000 to create") && text.contains("do not fit")
        );
    }
}
