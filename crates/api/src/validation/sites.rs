//! The Sites that an object is checked against.

use std::collections::BTreeMap;

use crate::{Site, problem::Problem};

pub type Sites = BTreeMap<String, Site>;

pub fn known_site<'a>(field: &str, name: &str, sites: &'a Sites) -> Result<&'a Site, Problem> {
    sites.get(name).ok_or_else(|| Problem::unknown(field, "site", name, sites.keys()))
}
