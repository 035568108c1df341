//! Kubernetes' node selector.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::StringMap;

/// A Node must meet all of any one term.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSelector {
    pub node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeTerm {
    /// Of its labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<NodeRequirement>,
    /// Of `metadata.name`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<NodeRequirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRequirement {
    pub key: String,
    /// `In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` or `Lt`.
    pub operator: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl NodeRequirement {
    fn allows(&self, value: Option<&str>) -> bool {
        let is_listed = self.values.iter().any(|own| Some(own.as_str()) == value);
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

impl NodeSelector {
    pub fn matches(&self, name: &str, labels: &StringMap) -> bool {
        self.node_selector_terms.iter().filter(|term| **term != NodeTerm::default()).any(|term| {
            term.match_expressions
                .iter()
                .all(|own| own.allows(labels.get(&own.key).map(String::as_str)))
                && term.match_fields.iter().all(|own| own.allows(Some(name)))
        })
    }

    /// The Nodes that meet both.
    pub fn and(&self, other: &Self) -> Self {
        let terms = |own: &Self| {
            own.node_selector_terms.clone().into_iter().filter(|term| *term != NodeTerm::default())
        };
        let both = |one: NodeTerm| {
            terms(other).map(move |two| NodeTerm {
                match_expressions: [one.match_expressions.clone(), two.match_expressions].concat(),
                match_fields: [one.match_fields.clone(), two.match_fields].concat(),
            })
        };
        Self { node_selector_terms: terms(self).flat_map(both).collect() }
    }
}
