//! Lists: label selectors, deleted resources and pages.

use std::cmp::Ordering;

use axum::{
    Json,
    http::{Method, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use stockman_api::{Digest, validation::suggest};
use wildmatch::WildMatchPattern;

use super::place::Provider;
use crate::{
    call::SHORTEST_POSITION,
    call::TenantCall,
    failure::{Cause, Result},
};

const MOST_TERMS: usize = 64;
const LONGEST_TERM: usize = 512;

/// No character stands for "any one", since SECA has only `*`.
type Pattern = WildMatchPattern<'*', '\0'>;

struct Term {
    key: Pattern,
    test: Test,
}

enum Test {
    Is(Pattern),
    IsNot(Pattern),
    /// The label's number compares with this one in one of these ways.
    Compares(f64, &'static [Ordering]),
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        use Ordering::*;
        let at = text.find(['=', '<', '>']).filter(|_| text.len() <= LONGEST_TERM)?;
        let (key, rest) = (&text[..at], &text[at + 1..]);
        let number = |text: &str, ways| {
            Some(Test::Compares(text.trim().parse().ok().filter(|n: &f64| n.is_finite())?, ways))
        };
        let (key, test) = match (&text[at..=at], key.strip_suffix('!'), rest.strip_prefix('=')) {
            ("=", Some(key), _) => (key, Test::IsNot(Pattern::new(rest.trim()))),
            ("=", None, _) => (key, Test::Is(Pattern::new(rest.trim()))),
            ("<", _, Some(rest)) => (key, number(rest, &[Less, Equal])?),
            ("<", _, None) => (key, number(rest, &[Less])?),
            (_, _, Some(rest)) => (key, number(rest, &[Greater, Equal])?),
            (_, _, None) => (key, number(rest, &[Greater])?),
        };
        (!key.trim().is_empty()).then(|| Self { key: Pattern::new(key.trim()), test })
    }

    fn holds(&self, labels: &Value) -> bool {
        let named =
            labels.as_object().into_iter().flatten().filter(|(key, _)| self.key.matches(key));
        let mut values = named.filter_map(|(_, value)| value.as_str());
        match &self.test {
            Test::Is(pattern) => values.any(|value| pattern.matches(value)),
            Test::IsNot(pattern) => !values.any(|value| pattern.matches(value)),
            Test::Compares(bound, ways) => values
                .filter_map(|value| value.parse::<f64>().ok()?.partial_cmp(bound))
                .any(|way| ways.contains(&way)),
        }
    }
}

fn selector(text: Option<&str>) -> Result<Vec<Term>> {
    let terms: Option<Vec<Term>> =
        text.iter().flat_map(|text| text.split(',')).map(Term::parse).collect();
    terms.filter(|terms| terms.len() <= MOST_TERMS).ok_or_else(|| {
        let message = format!(
            "write up to {MOST_TERMS} terms like env=prod, tier!=dev or size>=3, joined by commas"
        );
        Cause::Malformed.at("labels", message)
    })
}

pub fn only_get(call: &TenantCall) -> Result<()> {
    let refusal = || Cause::Unserved.with("this can only be read");
    (call.parts.method == Method::GET).then_some(()).ok_or_else(refusal)
}

pub fn list(
    call: &TenantCall,
    provider: Provider,
    resource: &str,
    mut items: Vec<Value>,
) -> Result<Response> {
    only_get(call)?;
    let query = call.query(&["labels", "limit", "skipToken"], str::to_owned)?;
    let (terms, limit) = (selector(query.text("labels"))?, query.number("limit")?.unwrap_or(1000));
    if !(1..=10_000).contains(&limit) {
        return Err(Cause::Malformed.at("limit", "write a number from 1 to 10000"));
    }
    let accept = call.parts.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let mut options = accept.unwrap_or_default().split([';', ',']).map(str::trim);
    let wanted: &[bool] = match options.find_map(|option| option.strip_prefix("deleted=")) {
        None | Some("false") => &[false],
        Some("true") => &[false, true],
        Some("only") => &[true],
        Some(_) => return Err(Cause::Malformed.at("Accept", "write deleted=true or deleted=only")),
    };
    items.retain(|item| {
        wanted.contains(&item["metadata"].get("deletedAt").is_some())
            && terms.iter().all(|term| term.holds(&item["labels"]))
    });
    let mut metadata = json!({ "provider": provider.id(), "resource": resource, "verb": "list" });
    if let Some(token) = query.page(&mut items, limit, "skipToken", position)? {
        metadata["skipToken"] = json!(token);
    }
    Ok(Json(json!({ "items": items, "metadata": metadata })).into_response())
}

/// No name fits into a token, so pages go by a hash of it.
fn position(item: &Value) -> String {
    let metadata = &item["metadata"];
    let digest = Digest::of_json(&(&metadata["resource"], &metadata["name"])).to_string();
    let letter = |place: usize| {
        let byte = u32::from_str_radix(digest.get(2 * place..2 * place + 2)?, 16).ok()?;
        char::from_digit(byte % 32, 32)
    };
    (0..SHORTEST_POSITION).filter_map(letter).collect()
}

/// A collection that clients cannot change, or the one item of it that `name` holds.
pub fn read_only(
    call: &TenantCall,
    provider: Provider,
    resource: &str,
    items: Vec<Value>,
    name: Option<&str>,
) -> Result<Response> {
    let Some(name) = name else { return list(call, provider, resource, items) };
    only_get(call)?;
    let found = items.iter().find(|item| item["metadata"]["name"] == name);
    found.map(|item| Json(item).into_response()).ok_or_else(|| {
        let fix = suggest(name, items.iter().filter_map(|item| item["metadata"]["name"].as_str()));
        Cause::NotFound.with(format!("{resource} has no {name:?}; {fix}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_compare_text_patterns_and_numbers() {
        let labels = json!({ "env": "prod", "billing:team": "a b?", "size": "10" });
        let selects = |text| selector(Some(text)).unwrap().iter().all(|term| term.holds(&labels));
        for text in ["env=prod,size>9", "*n*=p*d", "billing:team=a b?", "tier!=dev", "size<=10.0"] {
            assert!(selects(text), "{text}");
        }
        for text in
            ["env=pro", "env=pro?", "env!=p*", "size>10", "size<10", "env>=0", "env=prod,x=*"]
        {
            assert!(!selects(text), "{text}");
        }
        for text in ["env", "=prod", "!=a", "size>big", "size>NaN", "env=prod,", "env in (a)"] {
            assert!(selector(Some(text)).is_err(), "{text}");
        }
    }
}
