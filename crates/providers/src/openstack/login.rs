//! The token and the catalogue that Keystone gives for a Site's credentials.

use std::collections::BTreeMap;

use jiff::Timestamp;
use reqwest::StatusCode;
use serde::Deserialize;
use stockman_api::{Access, Fault, FaultKind, StringMap};

use super::{
    clouds_yaml::{self, Text},
    json,
};
use crate::{
    Result,
    cloud::http::{Http, Repeat, Reply},
};

pub struct Login {
    pub token: String,
    pub expires: Timestamp,
    pub project: String,
    pub region: Option<String>,
    /// By service type.
    pub endpoints: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct TokenReply {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    expires_at: Timestamp,
    project: Project,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}

#[derive(Deserialize)]
struct CatalogEntry {
    r#type: Option<String>,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: Option<String>,
    region_id: Option<String>,
    /// The older name of `region_id`.
    region: Option<String>,
    url: Option<String>,
}

impl Endpoint {
    fn suits(&self, interface: &str, region: Option<&str>) -> bool {
        self.interface.as_deref() == Some(interface)
            && (region.is_none()
                || [self.region_id.as_deref(), self.region.as_deref()].contains(&region))
    }
}

pub async fn login(http: &Http, access: &Access, secret: &StringMap) -> Result<Login> {
    let entry = clouds_yaml::entry(access, secret)?;
    let request = http.client.post(entry.auth.tokens_url()?).json(&entry.auth.token_request()?);
    let reply = http.send(request, Repeat::Freely).await?;
    let region = access.region.as_ref().or(entry.region_name.as_ref().map(|Text(name)| name));
    let interface = entry.interface.as_ref().map_or("public", |Text(name)| name);
    read(&reply, interface, region.map(String::as_str))
}

fn read(reply: &Reply, interface: &str, region: Option<&str>) -> Result<Login> {
    // Keystone's own words may repeat the request, so only its status is quoted.
    let status = reply.status;
    if status.is_server_error() {
        return Err(Fault::transient(format!("Keystone answers {status}")));
    }
    if status != StatusCode::CREATED {
        let message = format!(
            "Keystone refuses the credentials ({status}); correct them in the Site's Secret"
        );
        return Err(Fault::new(FaultKind::Denied, message));
    }
    let unreadable = || Fault::transient("Keystone's reply cannot be read");
    let body = serde_json::from_str(&reply.body).ok().and_then(json::read);
    let TokenReply { token } = body.ok_or_else(unreadable)?;
    let mut endpoints = BTreeMap::new();
    let mut compute_regions = Vec::new();
    for service in &token.catalog {
        for endpoint in
            service.endpoints.iter().filter(|endpoint| endpoint.suits(interface, region))
        {
            let kind = service.r#type.as_ref().ok_or_else(unreadable)?;
            let url = endpoint.url.as_ref().ok_or_else(unreadable)?;
            endpoints.insert(kind.clone(), url.trim_end_matches('/').to_owned());
            if kind == "compute" {
                compute_regions.extend(endpoint.region_id.clone());
            }
        }
    }
    compute_regions.dedup();
    if compute_regions.len() > 1 || !endpoints.contains_key("compute") {
        return Err(Fault::invalid(
            "the catalogue has no one compute service for it; set spec.access.region",
        ));
    }
    let header = reply.headers.get("x-subject-token").and_then(|value| value.to_str().ok());
    Ok(Login {
        token: header.ok_or_else(unreadable)?.to_owned(),
        expires: token.expires_at,
        project: token.project.id,
        region: compute_regions.pop(),
        endpoints,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::reply;

    #[test]
    fn the_sites_region_and_interface_choose_the_endpoint() {
        let endpoint = |interface: &str, region: &str| json!({ "interface": interface, "region_id": region, "url": format!("{interface}.{region}/") });
        let endpoints =
            [endpoint("public", "east"), endpoint("public", "west"), endpoint("internal", "west")];
        let catalog = json!([{ "type": "compute", "endpoints": endpoints }, { "type": "dns", "endpoints": null }]);
        let token = json!({ "expires_at": "2999-01-01T00:00:00.000000Z", "project": { "id": "p" }, "catalog": catalog });
        let mut created = reply(201, &json!({ "token": token }).to_string());
        created.headers.insert("x-subject-token", "token".parse().unwrap());
        let cases = [
            ("public", Some("east"), Some("public.east")),
            ("internal", None, Some("internal.west")),
            ("public", None, None),
            ("public", Some("north"), None),
        ];
        for (interface, region, expected) in cases {
            let found = read(&created, interface, region).ok();
            assert_eq!(found.as_ref().map(|login| login.endpoints["compute"].as_str()), expected);
        }
    }

    #[test]
    fn only_a_refusal_is_blamed_on_the_credentials() {
        for (status, kind) in
            [(401, FaultKind::Denied), (503, FaultKind::Transient), (201, FaultKind::Transient)]
        {
            let fault = read(&reply(status, "hush"), "public", None).err().unwrap();
            assert_eq!(fault.kind, kind);
            assert!(!fault.message.contains("hush"));
        }
    }
}
