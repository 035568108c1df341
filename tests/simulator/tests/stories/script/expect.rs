//! `expect` lines: the part of a story that accepting a new transcript cannot change.

use regex::Regex;

use super::story::{Result, ensure};

/// Matches whole words anywhere in a line. A `*` stands for any text.
fn matcher(text: &str) -> impl Fn(&&String) -> bool + use<> {
    let words: Vec<String> = text.split_whitespace().map(regex::escape).collect();
    let pattern = words.join(" +").replace(r"\*", ".*");
    let regex = Regex::new(&format!("(^|[^[:alnum:]]){pattern}([^[:alnum:]]|$)")).unwrap();
    move |line| regex.is_match(line)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

pub fn check(expectation: &str, lines: &[String]) -> Result {
    let holds = holds(expectation.trim(), lines)?;
    ensure(holds, || format!("expected {}", expectation.trim()))
}

fn holds(expectation: &str, lines: &[String]) -> Result<bool> {
    if expectation == "nothing" {
        return Ok(lines.is_empty());
    }
    let (form, text) = expectation.split_once(':').unwrap_or((expectation, ""));
    ensure(!text.trim().is_empty(), || FORMS.to_owned())?;
    let count = |text: &str| lines.iter().filter(matcher(text)).count();
    let words: Vec<&str> = form.split_whitespace().collect();
    Ok(match words[..] {
        ["some"] => count(text) > 0,
        ["no"] => items(text).all(|item| count(item) == 0),
        ["only"] => lines.iter().all(|line| items(text).any(|item| matcher(item)(&line))),
        ["exactly"] => starts_with(lines, text) && actions(lines).count() == items(text).count(),
        ["first"] => starts_with(lines, text),
        ["last"] => actions(lines).last().is_some_and(|line| matcher(text)(&line)),
        ["in", "order"] => is_in_order(lines, text),
        ["in", "turn"] => takes_turns(lines, text),
        [number] => count(text) == number.parse::<usize>().map_err(|_| FORMS)?,
        _ => return Err(FORMS.into()),
    })
}

const FORMS: &str = "write `expect nothing`, or `expect FORM: TEXT`, where FORM is `some`, `no`, \
                     `only`, `exactly`, `first`, `last`, `in order`, `in turn` or a number";

/// Passes over the MachineSets and health checks that a pool makes for itself along the way.
fn actions(lines: &[String]) -> impl Iterator<Item = &String> {
    let is_bookkeeping = |line: &str| {
        ["create", "delete"].iter().any(|verb| {
            line.contains(&format!("{verb} machineset "))
                || line.contains(&format!("{verb} machinehealthcheck "))
        })
    };
    lines.iter().filter(move |line| !is_bookkeeping(line))
}

fn starts_with(lines: &[String], list: &str) -> bool {
    let mut actions = actions(lines);
    items(list).all(|item| actions.next().is_some_and(|line| matcher(item)(&line)))
}

/// Each item must match, and all of its lines must come before any line of the next item.
fn is_in_order(lines: &[String], list: &str) -> bool {
    let mut earliest = 0;
    for item in items(list) {
        let matches = matcher(item);
        let first = lines.iter().position(|line| matches(&line));
        let last = lines.iter().rposition(|line| matches(&line));
        match first.zip(last) {
            Some((first, last)) if first >= earliest => earliest = last + 1,
            _ => return false,
        }
    }
    true
}

/// The lines that match any item must go round the list, in at least one round and only whole ones.
fn takes_turns(lines: &[String], list: &str) -> bool {
    let matchers: Vec<_> = items(list).map(matcher).collect();
    let item_of = |line| matchers.iter().position(|matches| matches(&line));
    let turns: Vec<usize> = lines.iter().filter_map(item_of).collect();
    let round: Vec<usize> = (0..matchers.len()).collect();
    !turns.is_empty() && turns.chunks(round.len()).all(|taken| taken == round)
}
