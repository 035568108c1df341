//! Narrows a derived schema to what the Rust types can read.
//!
//! A derived schema names a `format`, which an API server either ignores or checks more loosely
//! than the type does. Going by the format covers every field of that type, in every kind.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};

/// Four numbers with no leading zeros, which some programs would read as octal. It has no anchors.
pub fn ipv4_pattern() -> String {
    let octet = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
    format!(r"({octet}\.){{3}}{octet}")
}

/// RFC 3339, to the nanosecond. The format goes on checking the calendar. December 9999 is left
/// out, because a `Timestamp` ends during that month.
fn time_pattern() -> String {
    let before_9999 = "([0-8][0-9]{3}|9[0-8][0-9]{2}|99[0-8][0-9]|999[0-8])";
    let date = format!("({before_9999}-[0-9]{{2}}|9999-(0[1-9]|1[01]))-[0-9]{{2}}");
    let time = "[0-9]{2}:[0-9]{2}:[0-9]{2}([.,][0-9]{1,9})?";
    let offset = "([Zz]|[+-]([01][0-9]|2[0-5]):[0-5][0-9])";
    format!("{date}[Tt]{time}{offset}")
}

pub fn harden(schema: &mut JSONSchemaProps) {
    match schema.format.as_deref() {
        Some("ipv4") => require_pattern(schema, &ipv4_pattern()),
        Some("date-time") => require_pattern(schema, &time_pattern()),
        Some("uint8") => require_range(schema, u8::MIN, u8::MAX),
        Some("uint16") => require_range(schema, u16::MIN, u16::MAX),
        Some("uint32") => require_range(schema, u32::MIN, u32::MAX),
        Some("int32") => require_range(schema, i32::MIN, i32::MAX),
        _ => {}
    }
    // The derive lets one that has a default be null. Without that, a null becomes the default.
    if schema.x_kubernetes_int_or_string == Some(true) {
        schema.nullable = None;
    }
    for field in schema.properties.iter_mut().flat_map(|fields| fields.values_mut()) {
        harden(field);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        harden(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        harden(value);
    }
}

fn require_pattern(schema: &mut JSONSchemaProps, pattern: &str) {
    schema.pattern = Some(format!("^{pattern}$"));
    // An API server lets a list pass for a string that has a format. A length limit holds for
    // whatever is no string, so its negation refuses the list.
    let empty_or_no_string = JSONSchemaProps { max_length: Some(0), ..JSONSchemaProps::default() };
    schema.not = Some(Box::new(empty_or_no_string));
}

/// A bound that the field states for itself lies within its type's, and stays.
fn require_range<N: Into<f64>>(schema: &mut JSONSchemaProps, least: N, most: N) {
    schema.minimum.get_or_insert(least.into());
    schema.maximum.get_or_insert(most.into());
}
