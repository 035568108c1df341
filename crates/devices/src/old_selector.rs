//! Rewrites a selector of v1alpha2, where attributes were sorted by type, for v1.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use crate::{ConvertError, Device, Selector, vendors};

/// A look-up, a test for one, any other text in quotes, or any other use of `attributes`.
static PARTS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r#"(?x)
          \battributes \s*\.\s* (?<kind>\w+) \s* (?: \[ \s* ["'] (?<name>[^"'\\]*) ["'] \s* \] | \. \s* (?<field>\w+) )
        | ["'] (?<tested>[^"'\\]*) ["'] \s* in \s+ attributes \s*\.\s* (?<among>\w+)
        | "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*'
        | (?<other>\battributes\b)"#,
    )
});

/// `driver` is the driver's present name.
pub fn translate(old: &str, driver: &str) -> Result<String, ConvertError> {
    Selector::new(old).check()?;
    let mut new = String::new();
    let mut copied = 0;
    let mut read = BTreeSet::new();
    let mut tested = BTreeSet::new();
    for part in PARTS.as_ref().map_err(Clone::clone)?.captures_iter(old) {
        let text = |name: &str| part.name(name).map(|group| group.as_str());
        if text("other").is_some() {
            return Err(ConvertError::IndirectAttribute);
        }
        let named = text("name").or(text("field")).or(text("tested"));
        let (Some(kind), Some(name)) = (text("kind").or(text("among")), named) else { continue };
        let map = match kind {
            "int" | "bool" | "string" | "version" => format!("device.attributes[{driver:?}]"),
            "quantity" => format!("device.capacity[{driver:?}]"),
            "intslice" | "stringslice" => return Err(ConvertError::ListAttribute(name.to_owned())),
            _ => return Err(ConvertError::AttributeType(kind.to_owned())),
        };
        let name = vendors::attribute(driver, name)?;
        let test = format!("{name:?} in {map}");
        new += &old[copied..part.get_match().start()];
        copied = part.get_match().end();
        if text("tested").is_some() {
            new += &test;
            tested.insert(test);
        } else {
            new += &format!("{map}.{name}");
            read.insert(test);
        }
    }
    new += &old[copied..];
    // One device that lacks an attribute would now stop the whole allocation.
    let guards: String = read.difference(&tested).map(|test| format!("{test} && ")).collect();
    let new = if guards.is_empty() {
        new
    } else {
        format!("{guards}({new}\n)").replace("\n)", if old.contains("//") { "\n)" } else { ")" })
    };
    let selector = Selector::new(new);
    selector.check()?;
    // A device with nothing to look up finds unknown names, and results that are not booleans.
    for blank in Device::all_of(&serde_json::json!({ "spec": { "devices": [{}] } })) {
        selector.matches(&blank)?;
    }
    Ok(selector.text)
}

#[cfg(test)]
mod tests {
    use super::translate;

    #[test]
    fn attributes_move_and_are_guarded_and_quoted_text_stays() {
        assert_eq!(
            translate(r#"attributes.string["product-name"] == "attributes.int['a']""#, "d")
                .unwrap(),
            r#""productName" in device.attributes["d"] && (device.attributes["d"].productName == "attributes.int['a']")"#
        );
        assert_eq!(
            translate(
                "!('m' in attributes.quantity) || attributes.quantity.m == quantity('1')",
                "d"
            )
            .unwrap(),
            r#"!("m" in device.capacity["d"]) || device.capacity["d"].m == quantity('1')"#
        );
        for (old, cause) in [
            ("1 in attributes.intslice['a']", "a list"),
            ("attributes.int['index'] == 0", "no longer"),
            ("nothing", "nothing"),
            ("size(attributes) > 0", "write each attribute as"),
            ("attributes.float.a > 0", "there is no attributes.float"),
            ("attributes.int['1a'] > 0", "no name for an attribute"),
        ] {
            assert!(
                translate(old, "gpu.nvidia.com").unwrap_err().to_string().contains(cause),
                "{old}"
            );
        }
    }
}
