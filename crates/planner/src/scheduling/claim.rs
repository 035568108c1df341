//! What a ResourceClaim asks for, and what it holds.

use serde_json::Value;
use stockman_api::NodeSelector;
use stockman_devices::{Selector, items, text};

use super::pod::read;

#[derive(Clone, Debug)]
pub struct Claim {
    /// Each with its alternatives, the preferred first.
    pub requests: Vec<Vec<Request>>,
    /// An attribute that devices must share, and the requests that this is about, or none for all.
    pub constraints: Vec<(String, Vec<String>)>,
    /// Once it is allocated: the nodes that can use it, or `None` for all.
    pub allocation: Option<Option<NodeSelector>>,
    /// The driver, pool and name of each device that no other claim can now have.
    pub holds: Vec<[String; 3]>,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Its own name, and that of the request which it is an alternative for.
    pub names: [String; 2],
    pub class: String,
    pub selectors: Vec<Selector>,
    /// `None` for all that match.
    pub count: Option<usize>,
    pub only_watches: bool,
}

pub fn selectors(holder: &Value) -> Vec<Selector> {
    items(&holder["selectors"])
        .map(|selector| Selector::new(text(&selector["cel"]["expression"])))
        .collect()
}

impl Claim {
    pub fn read(object: &Value) -> Self {
        let asked = &object["spec"]["devices"];
        let allocation = &object["status"]["allocation"];
        let alternatives = |parent: &Value| {
            let request = |asked: &Value| Request {
                names: [
                    format!("{}/{}", text(&parent["name"]), text(&asked["name"])),
                    text(&parent["name"]).to_owned(),
                ],
                class: text(&asked["deviceClassName"]).to_owned(),
                selectors: selectors(asked),
                count: (asked["allocationMode"] != "All")
                    .then(|| asked["count"].as_u64().map_or(1, |count| count as usize)),
                only_watches: asked["adminAccess"] == true,
            };
            parent
                .get("exactly")
                .into_iter()
                .chain(items(&parent["firstAvailable"]))
                .map(request)
                .collect()
        };
        let constraint = |constraint: &Value| {
            Some((constraint["matchAttribute"].as_str()?.to_owned(), read(&constraint["requests"])))
        };
        let held =
            items(&allocation["devices"]["results"]).filter(|result| result["adminAccess"] != true);
        Self {
            requests: items(&asked["requests"]).map(alternatives).collect(),
            constraints: items(&asked["constraints"]).filter_map(constraint).collect(),
            allocation: allocation.is_object().then(|| read(&allocation["nodeSelector"])),
            holds: held
                .map(|result| {
                    ["driver", "pool", "device"].map(|name| text(&result[name]).to_owned())
                })
                .collect(),
        }
    }
}

impl Request {
    pub fn is_under(&self, requests: &[String]) -> bool {
        requests.is_empty() || self.names.iter().any(|name| requests.contains(name))
    }
}
