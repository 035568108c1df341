//! One request, from a caller who is known.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use axum::http::request::Parts;
use kube::ResourceExt;
use serde_json::Value;
use stockman_api::{Site, Tenant, validation::suggest};

use crate::{
    access::Caller,
    failure::{Cause, Result},
    gateway::Gateway,
    model::Offer,
};

pub struct Call {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub parts: Parts,
    pub body: Vec<u8>,
    /// The scheme and host.
    pub base: String,
    pub offer: Offer,
}

/// A call to one of the two APIs, which the operator cannot make.
pub struct TenantCall {
    pub call: Call,
    pub tenant: Tenant,
}

impl TenantCall {
    pub fn tenant(&self) -> &str {
        self.tenant.metadata.name.as_deref().unwrap_or_default()
    }
}

impl Deref for TenantCall {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

pub struct Query(BTreeMap<String, String>);

impl Call {
    /// Returns the Sites that the caller may use.
    pub fn sites(&self) -> impl Iterator<Item = (&String, &Site)> {
        let tenant = self.caller.tenant().map(Tenant::name_any);
        self.offer
            .sites
            .iter()
            .filter(move |(_, site)| tenant.as_ref().is_none_or(|tenant| site.spec.admits(tenant)))
    }

    /// `called` is the API's word for a Site.
    pub fn site(&self, called: &str, name: &str) -> Result<&Site> {
        self.sites().find(|(site_name, _)| *site_name == name).map(|(_, site)| site).ok_or_else(
            || {
                let fix = suggest(name, self.sites().map(|(name, _)| name));
                Cause::NotFound.with(format!("there is no {called} {name:?}; {fix}"))
            },
        )
    }

    /// The parser refuses more than 128 levels of nesting.
    pub fn json(&self) -> Result<Value> {
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        match serde_json::from_slice(text) {
            Ok(object @ Value::Object(_)) => Ok(object),
            Ok(_) => Err(Cause::Malformed.with("the body must be a JSON object")),
            Err(error) => Err(Cause::Malformed.with(format!("the body is not JSON: {error}"))),
        }
    }

    /// An unknown parameter is refused, since it may be a misspelt `validateOnly` or filter.
    pub fn query(&self, known: &[&str], spell: fn(&str) -> String) -> Result<Query> {
        let mut found = BTreeMap::new();
        let text = self.parts.uri.query().unwrap_or_default();
        for (given, value) in url::form_urlencoded::parse(text.as_bytes()) {
            let name = spell(&given);
            if !known.contains(&name.as_str()) {
                let message = format!("unknown parameter; {}", suggest(&name, known));
                return Err(Cause::Malformed.at(given, message));
            }
            if found.insert(name, value.into_owned()).is_some() {
                return Err(Cause::Malformed.at(given, "it is given twice; remove one"));
            }
        }
        Ok(Query(found))
    }
}

impl Query {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    /// gcloud capitalises them.
    pub fn flag(&self, name: &str) -> Result<bool> {
        let given = self.0.get(name).map_or(Ok(false), |text| text.to_lowercase().parse());
        given.map_err(|_| Cause::Malformed.at(name, "write true or false"))
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>> {
        let given = self.text(name).map(str::parse).transpose();
        given.map_err(|_| Cause::Malformed.at(name, "write a whole number"))
    }

    /// Cuts `items` down to one page, and returns the next page's token. That is an offset, since
    /// SECA allows it only five characters.
    pub fn page<T>(&self, items: &mut Vec<T>, size: usize, token: &str) -> Result<Option<String>> {
        let unknown =
            |_| Cause::Malformed.at(token, "no page has this token; pass the last reply's");
        let start = self.number(token).map_err(unknown)?.unwrap_or(0).min(items.len());
        items.drain(..start);
        let next = (items.len() > size).then(|| (start + size).to_string());
        items.truncate(size);
        Ok(next)
    }
}
