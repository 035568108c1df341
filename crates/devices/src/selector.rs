//! A CEL selector of `resource.k8s.io/v1`, and the devices that it is held against.

use std::{collections::HashMap, sync::OnceLock};

use cel::{IdedExpr, Value};
use serde_json::Value as Json;

use crate::{cost, items, library, text};

const LONGEST: usize = 10 << 10;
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
    /// Those of a ResourceSlice.
    pub fn all_of(slice: &Json) -> Vec<Self> {
        let (spec, driver) = (&slice["spec"], text(&slice["spec"]["driver"]));
        let by_domain = |listed: &Json, read: fn(&Json) -> Option<Value>| {
            let mut domains = Domains::new();
            for (name, value) in listed.as_object().into_iter().flatten() {
                let (domain, name) = name.split_once('/').unwrap_or((driver, name));
                domains
                    .entry(domain.to_owned())
                    .or_default()
                    .extend(read(value).map(|own| (name.to_owned(), own)));
            }
            domains
        };
        let device = |own: &Json| Self {
            driver: driver.to_owned(),
            pool: text(&spec["pool"]["name"]).to_owned(),
            name: text(&own["name"]).to_owned(),
            attributes: by_domain(&own["attributes"], attribute),
            capacity: by_domain(&own["capacity"], |own| library::quantity(own["value"].as_str()?)),
        };
        items(&spec["devices"]).map(device).collect()
    }

    /// Both have the attribute `DOMAIN/NAME`, with one value.
    pub fn shares(&self, attribute: &str, other: &Self) -> bool {
        let Some((domain, name)) = attribute.split_once('/') else { return false };
        let [own, theirs] =
            [self, other].map(|device| device.attributes.get(domain).and_then(|all| all.get(name)));
        own.is_some() && own == theirs
    }
}

fn attribute(own: &Json) -> Option<Value> {
    let plain = own["int"].as_i64().map(Value::Int).or(own["bool"].as_bool().map(Value::Bool));
    plain
        .or(own["string"].as_str().map(Value::from))
        .or_else(|| library::version(own["version"].as_str()?))
}

#[derive(Clone, Debug)]
pub struct Selector {
    pub text: String,
    /// Many claims have one text, and most are never evaluated.
    parsed: OnceLock<Result<IdedExpr, String>>,
}

fn with_room<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work);
        worker
            .map_err(|error| error.to_string())?
            .join()
            .map_err(|_| "it cannot be evaluated".to_owned())?
    })
}

impl Selector {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), parsed: OnceLock::new() }
    }

    fn parsed(&self) -> Result<&IdedExpr, String> {
        let parse = || {
            if self.text.len() > LONGEST {
                return Err("it is longer than 10 KiB; shorten it".to_owned());
            }
            let parsed = library::ENV
                .parser()
                .max_recursion_depth(DEEPEST)
                .parse(&self.text)
                .map_err(|all| {
                    let first =
                        all.errors.first().map(|own| own.msg.chars().take(120).collect::<String>());
                    format!("it is not CEL: {}", first.unwrap_or_default())
                })?;
            if !cost::is_shallow(&parsed, 4 * usize::from(DEEPEST))
                || cost::estimate(&parsed) > cost::LIMIT
            {
                return Err("it is too costly to evaluate; use fewer nested loops".to_owned());
            }
            Ok(parsed)
        };
        self.parsed.get_or_init(|| with_room(parse)).as_ref().map_err(Clone::clone)
    }

    pub fn check(&self) -> Result<(), String> {
        self.parsed().map(drop)
    }

    pub fn matches(&self, device: &Device) -> Result<bool, String> {
        let (parsed, mut own) = (self.parsed()?, HashMap::new());
        for (name, known) in [("attributes", &device.attributes), ("capacity", &device.capacity)] {
            // Any other domain is there too, and empty. These are all that the text could name.
            let mut domains: Domains = self
                .text
                .split(['"', '\''])
                .map(|word| (word.to_owned(), HashMap::new()))
                .collect();
            domains.entry(device.driver.clone()).or_default();
            domains.extend(known.clone());
            own.insert(name, Value::from(domains));
        }
        own.insert("driver", device.driver.as_str().into());
        with_room(|| {
            let mut context = library::context();
            context.add_variable_from_value("device", own);
            match context
                .resolve(parsed)
                .map_err(|error| error.to_string().chars().take(120).collect::<String>())?
            {
                Value::Bool(answer) => Ok(answer),
                _ => Err("it gives neither true nor false".to_owned()),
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
        Selector::new(text).matches(
            &Device::all_of(&serde_json::json!({ "spec": { "driver": "d", "devices": [device] } }))
                [0],
        )
    }

    #[test]
    fn selectors_have_what_kubernetes_gives_them() {
        for text in [
            "device.capacity['d'].memory.compareTo(quantity('40Gi')) >= 0 && device.capacity.d.memory == quantity('81920Mi')",
            "device.attributes['d'].v.isGreaterThan(semver('1.9.0')) && device.attributes['d'].v.minor() == 10",
            "cel.bind(a, device.attributes[device.driver], a.model.lowerAscii().matches('^a1') && !has(a.other))",
            "!('n' in device.attributes['other.io']) && [1, 2].exists(n, device.attributes['x.io'].n == n)",
            "device.attributes['d'].?absent.orValue(quantity('1k').asInteger()) == 1000 && !isSemver('1')",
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
