//! `clouds.yaml`, and the token and catalogue that Keystone gives for it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::{Value, json};
use stockman_api::{Access, Fault, FaultKind, StringMap, manifest, validation::suggest};

use crate::{
    Result,
    cloud::http::{Http, Repeat},
};

pub struct Login {
    pub token: String,
    pub expires: Timestamp,
    pub project: String,
    pub region: Option<String>,
    /// By service type.
    pub endpoints: BTreeMap<String, String>,
}

/// The Site's entry.
fn cloud(access: &Access, secret: &StringMap) -> Result<Value> {
    let text = secret
        .get("clouds.yaml")
        .ok_or(Fault::invalid("its Secret has no key clouds.yaml; add it"))?;
    // The parser's own message could quote a password.
    let file = manifest::read_yaml::<Value>(text.as_bytes())
        .ok()
        .and_then(|mut documents| documents.pop());
    let clouds = file.as_ref().and_then(|file| file["clouds"].as_object());
    let clouds =
        clouds.ok_or(Fault::invalid("its clouds.yaml is not YAML with a `clouds:` section"))?;
    let only = clouds.keys().next().filter(|_| clouds.len() == 1);
    let name = access.profile.as_ref().or(only).map_or("openstack", String::as_str);
    clouds.get(name).cloned().ok_or_else(|| {
        Fault::invalid(format!(
            "spec.access.profile: clouds.yaml has no cloud {name:?}; {}",
            suggest(name, clouds.keys())
        ))
    })
}

fn request(auth: &Value) -> Result<Value> {
    let text = |names: &[&str]| {
        let found = names.iter().map(|name| &auth[name]).find(|value| !value.is_null());
        found.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let domain = |of: &str| match text(&[&format!("{of}_domain_name"), "domain_name"]) {
        Some(name) => json!({ "name": name }),
        None => {
            json!({ "id": text(&[&format!("{of}_domain_id"), "domain_id", "default_domain"]).unwrap_or("default".to_owned()) })
        }
    };
    let named = |of: &str, id: &[&str], name: &[&str]| {
        let by_name = || Some(json!({ "name": text(name)?, "domain": domain(of) }));
        let lacking = || Fault::invalid(format!("its clouds.yaml has no auth.{}; add it", name[0]));
        text(id).map(|id| json!({ "id": id })).or_else(by_name).ok_or_else(lacking)
    };
    let user = || named("user", &["user_id"], &["username"]);
    if let Some(secret) = text(&["application_credential_secret"]) {
        let credential = match text(&["application_credential_id"]) {
            Some(id) => json!({ "id": id, "secret": secret }),
            None => {
                json!({ "name": text(&["application_credential_name"]), "user": user()?, "secret": secret })
            }
        };
        let identity =
            json!({ "methods": ["application_credential"], "application_credential": credential });
        return Ok(json!({ "auth": { "identity": identity } }));
    }
    let mut user = user()?;
    let lacking =
        Fault::invalid("its clouds.yaml has neither a password nor an application credential");
    user["password"] = json!(text(&["password"]).ok_or(lacking)?);
    let project = named("project", &["project_id", "tenant_id"], &["project_name", "tenant_name"])?;
    Ok(
        json!({ "auth": { "identity": { "methods": ["password"], "password": { "user": user } }, "scope": { "project": project } } }),
    )
}

pub async fn login(http: &Http, access: &Access, secret: &StringMap) -> Result<Login> {
    let cloud = cloud(access, secret)?;
    let url = cloud["auth"]["auth_url"]
        .as_str()
        .ok_or(Fault::invalid("its clouds.yaml has no auth.auth_url; add it"))?;
    let url = format!("{}/v3/auth/tokens", url.trim_end_matches('/').trim_end_matches("/v3"));
    let reply =
        http.send(http.client.post(url).json(&request(&cloud["auth"])?), Repeat::Freely).await?;
    // Keystone's own words may repeat the request.
    match reply.status {
        StatusCode::CREATED => {}
        status if status.is_server_error() => {
            return Err(Fault::transient(format!("Keystone answers {status}")));
        }
        status => {
            let message = format!(
                "Keystone refuses the credentials ({status}); correct them in the Site's Secret"
            );
            return Err(Fault::new(FaultKind::Denied, message));
        }
    }
    let unreadable = || Fault::transient("Keystone's reply cannot be read");
    let token =
        serde_json::from_str::<Value>(&reply.body).map_err(|_| unreadable())?["token"].take();
    let region = access.region.as_deref().or(cloud["region_name"].as_str());
    let interface = cloud["interface"].as_str().unwrap_or("public");
    let (mut endpoints, mut regions) = (BTreeMap::new(), Vec::new());
    for service in token["catalog"].as_array().into_iter().flatten() {
        let suits = |own: &&Value| {
            own["interface"] == interface
                && region.is_none_or(|name| own["region_id"] == name || own["region"] == name)
        };
        for endpoint in service["endpoints"].as_array().into_iter().flatten().filter(suits) {
            let (kind, url) =
                service["type"].as_str().zip(endpoint["url"].as_str()).ok_or_else(unreadable)?;
            endpoints.insert(kind.to_owned(), url.trim_end_matches('/').to_owned());
            regions.extend(endpoint["region_id"].as_str().filter(|_| kind == "compute"));
        }
    }
    regions.dedup();
    if regions.len() > 1 || !endpoints.contains_key("compute") {
        return Err(Fault::invalid(
            "the catalogue has no one compute service for it; set spec.access.region",
        ));
    }
    Ok(Login {
        token: reply
            .headers
            .get("x-subject-token")
            .and_then(|own| own.to_str().ok())
            .ok_or_else(unreadable)?
            .to_owned(),
        expires: token["expires_at"]
            .as_str()
            .and_then(|time| time.parse().ok())
            .ok_or_else(unreadable)?,
        project: token["project"]["id"].as_str().ok_or_else(unreadable)?.to_owned(),
        region: regions.pop().map(str::to_owned),
        endpoints,
    })
}
