//! A CEL selector of `resource.k8s.io/v1`, and the devices that it is held against.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use cel::{IdedExpr, Value};
use serde_json::Value as Json;

use crate::{SelectorError, cost, items, library, text};

/// Kubernetes has the same limit.
const LONGEST: usize = 10 << 10;
/// This bounds the parser's recursion. Macros expand, so the parsed tree may be four times as deep.
const DEEPEST: u16 = 32;
/// Parsing and evaluating both recurse, on text that a tenant wrote.
const STACK: usize = 256 << 20;

type Domains = HashMap<String, HashMap<String, Value>>;

#[derive(Debug)]
pub struct Device {
    pub driver: String,
    pub pool: String,
    pub name: String,
    attributes: Domains,
    capacity: Domains,
}

impl Device {
    /// The devices that a ResourceSlice lists.
    pub fn all_of(slice: &Json) -> Vec<Self> {
        let spec = &slice["spec"];
        let driver = text(&spec["driver"]);
        let by_domain = |listed: &Json, read: fn(&Json) -> Option<Value>| {
            let mut domains = Domains::new();
            for (name, value) in listed.as_object().into_iter().flatten() {
                let (domain, name) = name.split_once('/').unwrap_or((driver, name));
                domains
                    .entry(domain.to_owned())
                    .or_default()
                    .extend(read(value).map(|value| (name.to_owned(), value)));
            }
            domains
        };
        let device = |listed: &Json| Self {
            driver: driver.to_owned(),
            pool: text(&spec["pool"]["name"]).to_owned(),
            name: text(&listed["name"]).to_owned(),
            attributes: by_domain(&listed["attributes"], attribute),
            capacity: by_domain(&listed["capacity"], |amount| {
                library::quantity(amount["value"].as_str()?)
            }),
        };
        items(&spec["devices"]).map(device).collect()
    }

    /// Whether both have the attribute `DOMAIN/NAME`, with one value.
    pub fn shares(&self, attribute: &str, other: &Self) -> bool {
        let Some((domain, name)) = attribute.split_once('/') else { return false };
        let [first, second] = [self, other].map(|device| device.attributes.get(domain)?.get(name));
        first.is_some() && first == second
    }
}

fn attribute(typed: &Json) -> Option<Value> {
    let plain = typed["int"].as_i64().map(Value::Int).or(typed["bool"].as_bool().map(Value::Bool));
    plain
        .or(typed["string"].as_str().map(Value::from))
        .or_else(|| library::version(typed["version"].as_str()?))
}

#[derive(Clone, Debug)]
pub struct Selector {
    pub text: String,
    /// Many claims have one text, and most are never evaluated.
    parsed: OnceLock<Result<IdedExpr, SelectorError>>,
}

fn on_large_stack<T: Send>(
    work: impl FnOnce() -> Result<T, SelectorError> + Send,
) -> Result<T, SelectorError> {
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work);
        let worker = worker.map_err(|error| SelectorError::NoThread(Arc::new(error)))?;
        worker.join().map_err(|_| SelectorError::Panicked)?
    })
}

fn parse(text: &str) -> Result<IdedExpr, SelectorError> {
    if text.len() > LONGEST {
        return Err(SelectorError::TooLong);
    }
    let parsed = library::ENV.parser().max_recursion_depth(DEEPEST).parse(text);
    let parsed = parsed.map_err(|failure| {
        SelectorError::Syntax(
            failure.errors.first().map(|error| error.msg.clone()).unwrap_or_default(),
        )
    })?;
    if !cost::is_shallow(&parsed, 4 * usize::from(DEEPEST)) || cost::estimate(&parsed) > cost::LIMIT
    {
        return Err(SelectorError::TooCostly);
    }
    Ok(parsed)
}

impl Selector {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), parsed: OnceLock::new() }
    }

    fn parsed(&self) -> Result<&IdedExpr, SelectorError> {
        if let Some(known) = self.parsed.get() {
            return known.as_ref().map_err(Clone::clone);
        }
        match on_large_stack(|| parse(&self.text)) {
            // A failure that may pass is not remembered.
            Err(error) if error.is_retryable() => Err(error),
            result => self.parsed.get_or_init(|| result).as_ref().map_err(Clone::clone),
        }
    }

    pub fn check(&self) -> Result<(), SelectorError> {
        self.parsed().map(drop)
    }

    pub fn matches(&self, device: &Device) -> Result<bool, SelectorError> {
        let parsed = self.parsed()?;
        let mut fields = HashMap::new();
        for (name, known) in [("attributes", &device.attributes), ("capacity", &device.capacity)] {
            // Any other domain is there too, and empty. These are all that the text could name.
            let quoted = self.text.split(['"', '\'']);
            let mut domains: Domains =
                quoted.map(|word| (word.to_owned(), HashMap::new())).collect();
            domains.entry(device.driver.clone()).or_default();
            domains.extend(known.clone());
            fields.insert(name, Value::from(domains));
        }
        fields.insert("driver", device.driver.as_str().into());
        on_large_stack(|| {
            let mut context = library::context();
            context.add_variable_from_value("device", fields);
            match context.resolve(parsed) {
                Ok(Value::Bool(answer)) => Ok(answer),
                Ok(_) => Err(SelectorError::NotBoolean),
                Err(error) => Err(SelectorError::Evaluation(Arc::new(error))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(text: &str) -> Result<bool, String> {
        let attributes = serde_json::json!({ "model": { "string": "A100" }, "v": { "version": "1.10.0" }, "x.io/n": { "int": 2 } });
        let device = serde_json::json!({ "attributes": attributes, "capacity": { "memory": { "value": "80Gi" } } });
        let slice = serde_json::json!({ "spec": { "driver": "d", "devices": [device] } });
        Selector::new(text).matches(&Device::all_of(&slice)[0]).map_err(|error| {
            assert!(!error.is_retryable());
            error.to_string()
        })
    }

    #[test]
    fn devices_share_an_attribute_only_if_both_have_it_with_one_value() {
        let on = |numa: u8| serde_json::json!({ "attributes": { "numa": { "int": numa } } });
        let slice =
            serde_json::json!({ "spec": { "driver": "d", "devices": [on(0), on(0), on(1)] } });
        let devices = Device::all_of(&slice);
        let cases = [("d/numa", 1), ("d/numa", 2), ("d/absent", 1), ("numa", 1)];
        let shared = cases.map(|(attribute, other)| devices[0].shares(attribute, &devices[other]));
        assert_eq!(shared, [true, false, false, false]);
    }

    #[test]
    fn selectors_have_what_kubernetes_gives_them() {
        for text in [
            "device.capacity['d'].memory.compareTo(quantity('40Gi')) >= 0 && device.capacity.d.memory == quantity('81920Mi')",
            "device.attributes['d'].v.isGreaterThan(semver('1.9.0')) && device.attributes['d'].v.minor() == 10",
            "cel.bind(a, device.attributes[device.driver], a.model.lowerAscii().matches('^a1') && !has(a.other))",
            "!('n' in device.attributes['other.io']) && [1, 2].exists(n, device.attributes['x.io'].n == n)",
            "device.attributes['d'].?absent.orValue(quantity('1k').asInteger()) == 1000 && !isSemver('1')",
            "semver('1.2.3').major() == 1 && semver('1.2.3').patch() == 3 && semver('1.2.3+a') == semver('1.2.3')",
            "quantity('1').isLessThan(quantity('2')) && !quantity('1').isGreaterThan(quantity('1')) && isQuantity('1Ki')",
        ] {
            assert_eq!(answer(text), Ok(true), "{text}");
        }
    }

    #[test]
    fn a_selector_that_is_wrong_or_too_costly_says_so() {
        let loops = format!("{}true{}", "[1,2,3,4,5,6,7,8,9].all(x, ".repeat(7), ")".repeat(7));
        let doubling = format!(
            "cel.bind(a, 'text', {}size(a) > 0{}",
            "cel.bind(a, a+a+a+a+a+a+a+a+a, ".repeat(9),
            ")".repeat(10)
        );
        let cases = [
            ("device.attributes['d'].absent == 1", "absent"),
            ("device.driver", "neither true nor false"),
            ("device.driver ==", "not CEL"),
            ("quantity('1500m').asInteger() == 1", "asInteger"),
            ("quantity('1').isLessThan(semver('1.0.0'))", "compareTo"),
            (&format!("{{'k': {loops}}}.k"), "too costly"),
            (&format!("'a'{} == ''", ".replace('a', 'aaaaaaaa')".repeat(4)), "too costly"),
            (
                "[1,2,3,4,5,6,7,8,9,10,11].all(x, [1,2,3,4,5,6,7,8,9,10].all(y, 'a'.matches('a')))",
                "too costly",
            ),
            (&loops, "too costly"),
            (&doubling, "too costly"),
            (&format!("{}1{}", "(".repeat(4000), ")".repeat(4000)), "not CEL"),
            (&format!("device{} == 1", ".a".repeat(4000)), "it is"),
            (&"true || ".repeat(2000), "10 KiB"),
        ];
        for (text, cause) in cases {
            assert!(
                answer(text).is_err_and(|said| said.contains(cause)),
                "{text:.60}: {:?}",
                answer(text)
            );
        }
    }
}
