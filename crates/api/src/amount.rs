//! Numbers of machines and lengths of time, as people write them.
//!
//! They stay as written, since an API server may hold text that does not parse, and validation
//! then has to name it.

use std::{borrow::Cow, fmt};

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::validation::Problem;

/// `2` or `"25%"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Number(i64),
    Text(String),
}

#[derive(Clone, Copy)]
pub enum Rounding {
    Up,
    Down,
}

impl Amount {
    pub fn of(&self, total: u32, rounding: Rounding, field: &str) -> Result<u32, Problem> {
        let text = self.to_string();
        let amount = match text.strip_suffix('%').map(str::parse::<u32>) {
            None => text.parse().ok(),
            Some(Ok(percent @ 0..=100)) => Some(match rounding {
                Rounding::Up => total.saturating_mul(percent).div_ceil(100),
                Rounding::Down => total.saturating_mul(percent) / 100,
            }),
            Some(_) => None,
        };
        let fix = "write a whole number like 2, or a percentage from 0% to 100%";
        amount.ok_or_else(|| Problem::new(field, format!("{text:?} is not an amount; {fix}")))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Amount::Number(number) => number.fmt(f),
            Amount::Text(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true, "pattern": "^([0-9]+|([0-9]{1,2}|100)%)$" })
    }
}

/// `90s` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period(pub String);

impl Period {
    pub fn length(&self, field: &str) -> Result<SignedDuration, Problem> {
        // Go's spelling alone, which is what the schema allows.
        let is_go = self.0.chars().all(|c| c.is_ascii_digit() || ".nuµmsh".contains(c));
        let length = if self.0 == "0" { Some(SignedDuration::ZERO) } else { self.0.parse().ok() };
        let message =
            || format!("{:?} is not a duration; write one like 90s, 10m or 1h30m", self.0);
        length.filter(|_| is_go).ok_or_else(|| Problem::new(field, message()))
    }
}

impl From<&str> for Period {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": r"^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms|us|µs|ns))+)$" })
    }
}
