//! One request, from a caller who is known.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::{Arc, OnceLock},
};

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

/// SECA allows a page's token five characters and no more.
pub const SHORTEST_POSITION: usize = 5;

pub struct Call {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub parts: Parts,
    pub body: Vec<u8>,
    /// The scheme and host.
    pub base: String,
    pub offer: Offer,
    pub(crate) sites_in_use: OnceLock<BTreeSet<String>>,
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
    /// Returns the Sites that the caller sees: those that admit it, and those where it keeps clusters.
    pub fn sites(&self) -> impl Iterator<Item = (&String, &Site)> {
        self.offer.sites.iter().filter(|(_, site)| self.sees(site))
    }

    /// Whether the caller may order a new cluster there.
    pub fn is_admitted_to(&self, site: &Site) -> bool {
        let tenant = self.caller.tenant();
        tenant.is_none_or(|tenant| site.admits(&tenant.name_any(), Some(&tenant.spec)))
    }

    /// A Site's own list shuts out all others. Its default only keeps them from ordering more.
    fn sees(&self, site: &Site) -> bool {
        self.is_admitted_to(site)
            || site.spec.tenants.is_none() && self.sites_in_use().contains(&site.name_any())
    }

    fn sites_in_use(&self) -> &BTreeSet<String> {
        self.sites_in_use.get_or_init(|| {
            let tenant = self.caller.tenant().map(Tenant::name_any);
            let snapshot = self.gateway.view.snapshot();
            let clusters = snapshot.scopes.values().filter_map(|scope| scope.cluster());
            let own = clusters.filter(|cluster| cluster.tenant_name() == tenant.as_deref());
            own.map(|cluster| cluster.spec.site.clone()).collect()
        })
    }

    /// `called` is the API's word for a Site.
    pub fn site(&self, called: &str, name: &str) -> Result<&Site> {
        self.offer.sites.get(name).filter(|site| self.sees(site)).ok_or_else(|| {
            let fix = suggest(name, self.sites().map(|(name, _)| name));
            Cause::NotFound.with(format!("there is no {called} {name:?}; {fix}"))
        })
    }

    /// Like [`Call::site`], for reading and deleting what outlasts a tenant's last cluster there.
    pub(crate) fn site_of_records(&self, called: &str, name: &str) -> Result<&Site> {
        let unlisted = self.offer.sites.get(name).filter(|site| site.spec.tenants.is_none());
        unlisted.map_or_else(|| self.site(called, name), Ok)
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

    /// Cuts `items` down to one page, in their own order, and returns the next page's token.
    ///
    /// Each item has a `position` of lower-case letters and digits that depends on no other item, and
    /// a token is a position. So whatever comes or goes between two pages, no other item is skipped.
    pub fn page<T>(
        &self,
        items: &mut Vec<T>,
        size: usize,
        token: &str,
        position: impl Fn(&T) -> String,
    ) -> Result<Option<String>> {
        let from = self.text(token).unwrap_or_default();
        let is_plain = |letter: u8| letter.is_ascii_digit() || letter.is_ascii_lowercase();
        if (1..SHORTEST_POSITION).contains(&from.len()) || !from.bytes().all(is_plain) {
            return Err(Cause::Malformed.at(token, "no page has this token; pass the last reply's"));
        }
        let mut placed: Vec<(String, T)> =
            items.drain(..).map(|own| (position(&own), own)).collect();
        placed.retain(|(own, _)| own.as_str() >= from);
        let mut positions: Vec<&String> = placed.iter().map(|(own, _)| own).collect();
        positions.sort();
        // Items that share a position stay on one page, and no page is empty.
        let next = positions.iter().skip(size).find(|own| **own != positions[0]).copied().cloned();
        placed.retain(|(own, _)| next.as_ref().is_none_or(|next| own < next));
        items.extend(placed.into_iter().map(|(_, item)| item));
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_between_two_pages_skips_no_other_item_even_where_positions_are_shared() {
        for size in 1..5 {
            let mut stored = vec!["00009a", "00001b", "00005c", "00005d", "00005e", "00007f"];
            let (mut all, mut seen, mut token) = (stored.clone(), Vec::new(), Some(String::new()));
            while let Some(from) = token {
                let (query, mut page) = (Query([("from".into(), from)].into()), stored.clone());
                token = query.page(&mut page, size, "from", |own| own[..5].to_owned()).unwrap();
                stored.retain(|own| *own != page[0]);
                seen.extend(page);
            }
            seen.sort();
            all.sort();
            assert_eq!(seen, all, "pages of {size}");
        }
    }
}
