//! The Site's entry in `clouds.yaml`, and the request to Keystone that follows from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use stockman_api::{Access, Fault, StringMap, validation::suggest};

use super::json;
use crate::{Result, cloud::vendor_file};

/// YAML reads an unquoted password or name of digits as a number.
#[derive(Clone, Serialize)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        Ok(match Value::deserialize(from)? {
            Value::String(text) => Self(text),
            other => Self(other.to_string()),
        })
    }
}

/// Only the Site's own entry is read further, so that a mistake in another does no harm.
#[derive(Deserialize)]
struct File {
    clouds: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub auth: Auth,
    pub region_name: Option<Text>,
    pub interface: Option<Text>,
}

#[derive(Default, Deserialize)]
pub struct Auth {
    auth_url: Option<Text>,
    user_id: Option<Text>,
    username: Option<Text>,
    password: Option<Text>,
    user_domain_id: Option<Text>,
    user_domain_name: Option<Text>,
    project_id: Option<Text>,
    project_name: Option<Text>,
    tenant_id: Option<Text>,
    tenant_name: Option<Text>,
    project_domain_id: Option<Text>,
    project_domain_name: Option<Text>,
    domain_id: Option<Text>,
    domain_name: Option<Text>,
    default_domain: Option<Text>,
    application_credential_id: Option<Text>,
    application_credential_name: Option<Text>,
    application_credential_secret: Option<Text>,
}

pub fn entry(access: &Access, secret: &StringMap) -> Result<Entry> {
    let Some(text) = secret.get("clouds.yaml") else {
        return Err(Fault::invalid("its Secret has no key clouds.yaml; add it"));
    };
    let document = vendor_file::yaml(text)
        .map_err(|problem| Fault::invalid(format!("its clouds.yaml {problem}")))?;
    let Some(File { clouds }) = json::read(document) else {
        return Err(Fault::invalid("its clouds.yaml is not YAML with a `clouds:` section"));
    };
    let only = clouds.keys().next().filter(|_| clouds.len() == 1);
    let name = access.profile.as_ref().or(only).map_or("openstack", String::as_str);
    let Some(entry) = clouds.get(name) else {
        let fix = suggest(name, clouds.keys());
        let message = format!("spec.access.profile: clouds.yaml has no cloud {name:?}; {fix}");
        return Err(Fault::invalid(message));
    };
    ensure_read_as_typed(entry, text)
        .map_err(|problem| Fault::invalid(format!("its clouds.yaml: {problem}")))?;
    // An entry of another shape has no `auth.auth_url`, which is what the caller then reports.
    Ok(json::read(entry.clone()).unwrap_or_default())
}

/// A password that YAML has changed would be refused, and each try counts towards a lockout.
pub fn ensure_read_as_typed(entry: &Value, file: &str) -> std::result::Result<(), String> {
    match vendor_file::misread_key(entry["auth"].as_object().into_iter().flatten(), file) {
        Some(key) => Err(format!("auth.{key} is not read as text; put quotes around it")),
        None => Ok(()),
    }
}

/// The first key under `auth` that a login needs and the entry lacks.
pub fn missing_key(access: &Access, secret: &StringMap) -> Option<&'static str> {
    let auth = entry(access, secret).unwrap_or_default().auth;
    let has_user = auth.user_id.is_some() || auth.username.is_some();
    let is_named = auth.application_credential_name.is_some();
    let needs = if auth.application_credential_secret.is_some() {
        vec![
            ("application_credential_id", auth.application_credential_id.is_some() || is_named),
            ("username", auth.application_credential_id.is_some() || has_user),
        ]
    } else if auth.application_credential_id.is_some() || is_named {
        vec![("application_credential_secret", false)]
    } else {
        vec![
            ("username", has_user),
            ("password", auth.password.is_some()),
            ("project_name", auth.project().is_ok()),
        ]
    };
    let mut all = [("auth_url", auth.auth_url.is_some())].into_iter().chain(needs);
    all.find(|(_, is_there)| !is_there).map(|(key, _)| key)
}

#[derive(Serialize)]
pub struct TokenRequest<'a> {
    auth: Authentication<'a>,
}

#[derive(Serialize)]
struct Authentication<'a> {
    identity: Identity<'a>,
    /// An application credential has its project built in.
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<Scope<'a>>,
}

#[derive(Serialize)]
struct Identity<'a> {
    methods: [&'static str; 1],
    #[serde(flatten)]
    method: Method<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Method<'a> {
    Password { user: UserWithPassword<'a> },
    ApplicationCredential(ApplicationCredential<'a>),
}

#[derive(Serialize)]
struct UserWithPassword<'a> {
    #[serde(flatten)]
    user: Reference<'a>,
    password: &'a Text,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ApplicationCredential<'a> {
    ById { id: &'a Text, secret: &'a Text },
    ByName { name: Option<&'a Text>, user: Reference<'a>, secret: &'a Text },
}

#[derive(Serialize)]
struct Scope<'a> {
    project: Reference<'a>,
}

/// A user or a project. A name is unique only within its domain.
#[derive(Serialize)]
#[serde(untagged)]
enum Reference<'a> {
    ById { id: &'a Text },
    ByName { name: &'a Text, domain: Domain<'a> },
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Domain<'a> {
    Id(&'a str),
    Name(&'a Text),
}

fn lacking(field: &str) -> Fault {
    Fault::invalid(format!("its clouds.yaml has no auth.{field}; add it"))
}

impl Auth {
    pub fn tokens_url(&self) -> Result<String> {
        let Text(url) = self.auth_url.as_ref().ok_or_else(|| lacking("auth_url"))?;
        Ok(format!("{}/v3/auth/tokens", url.trim_end_matches('/').trim_end_matches("/v3")))
    }

    fn domain<'a>(&'a self, name: &'a Option<Text>, id: &'a Option<Text>) -> Domain<'a> {
        if let Some(name) = name.as_ref().or(self.domain_name.as_ref()) {
            return Domain::Name(name);
        }
        let id = id.as_ref().or(self.domain_id.as_ref()).or(self.default_domain.as_ref());
        Domain::Id(id.map_or("default", |Text(id)| id))
    }

    fn user(&self) -> Result<Reference<'_>> {
        if let Some(id) = &self.user_id {
            return Ok(Reference::ById { id });
        }
        let name = self.username.as_ref().ok_or_else(|| lacking("username"))?;
        let domain = self.domain(&self.user_domain_name, &self.user_domain_id);
        Ok(Reference::ByName { name, domain })
    }

    fn project(&self) -> Result<Reference<'_>> {
        if let Some(id) = self.project_id.as_ref().or(self.tenant_id.as_ref()) {
            return Ok(Reference::ById { id });
        }
        let name = self.project_name.as_ref().or(self.tenant_name.as_ref());
        let domain = self.domain(&self.project_domain_name, &self.project_domain_id);
        Ok(Reference::ByName { name: name.ok_or_else(|| lacking("project_name"))?, domain })
    }

    pub fn token_request(&self) -> Result<TokenRequest<'_>> {
        if let Some(secret) = &self.application_credential_secret {
            let credential = match &self.application_credential_id {
                Some(id) => ApplicationCredential::ById { id, secret },
                None => {
                    let name = self.application_credential_name.as_ref();
                    ApplicationCredential::ByName { name, user: self.user()?, secret }
                }
            };
            let method = Method::ApplicationCredential(credential);
            let identity = Identity { methods: ["application_credential"], method };
            return Ok(TokenRequest { auth: Authentication { identity, scope: None } });
        }
        let user = self.user()?;
        let Some(password) = &self.password else {
            let message = "its clouds.yaml has neither a password nor an application credential";
            return Err(Fault::invalid(message));
        };
        let method = Method::Password { user: UserWithPassword { user, password } };
        let identity = Identity { methods: ["password"], method };
        let scope = Some(Scope { project: self.project()? });
        Ok(TokenRequest { auth: Authentication { identity, scope } })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::strings;

    fn request(auth: &str) -> Result<Value> {
        let file = format!("clouds:\n  broken: 7\n  openstack:\n    auth: {{{auth}}}\n");
        let entry = entry(&Access::default(), &strings([("clouds.yaml", file.as_str())]))?;
        Ok(json!(entry.auth.token_request()?)["auth"].take())
    }

    #[test]
    fn a_password_is_scoped_to_its_project_in_the_right_domains() {
        let user = json!({ "name": "me", "domain": { "name": "staff" }, "password": "1234" });
        assert_eq!(
            request(
                "username: me, password: 1234, user_domain_name: staff, tenant_name: shop, user_id: null"
            ),
            Ok(json!({
                "identity": { "methods": ["password"], "password": { "user": user } },
                "scope": { "project": { "name": "shop", "domain": { "id": "default" } } },
            }))
        );
        let by_ids = request("user_id: u, password: x, project_id: p, tenant_id: t").unwrap();
        assert_eq!(by_ids["identity"]["password"]["user"], json!({ "id": "u", "password": "x" }));
        assert_eq!(by_ids["scope"], json!({ "project": { "id": "p" } }));
    }

    #[test]
    fn an_application_credential_has_no_scope() {
        let by_name = json!({ "name": "ci", "secret": "x", "user": { "name": "me", "domain": { "id": "d" } } });
        let cases = [
            ("application_credential_id: i", json!({ "id": "i", "secret": "x" })),
            ("application_credential_name: ci, username: me, domain_id: d", by_name),
        ];
        for (fields, credential) in cases {
            let identity = json!({ "methods": ["application_credential"], "application_credential": credential });
            let sent =
                request(&format!("{fields}, application_credential_secret: x, project_id: p"));
            assert_eq!(sent, Ok(json!({ "identity": identity })));
        }
    }

    #[test]
    fn what_is_missing_is_named_and_no_password_is_quoted() {
        let cases = [
            ("password: hush", "no auth.username"),
            ("username: me", "neither a password"),
            ("username: me, password: hush", "no auth.project_name"),
            ("password: 'hush", "is not YAML"),
            ("password: 0123", "auth.password is not read as text"),
        ];
        for (fields, cause) in cases {
            let fault = request(fields).unwrap_err();
            assert!(fault.message.contains(cause) && !fault.message.contains("hush"), "{fault}");
        }
        let access = Access { profile: Some("other".to_owned()), ..Access::default() };
        let fault =
            entry(&access, &strings([("clouds.yaml", "clouds: {ours: {}}")])).err().unwrap();
        assert!(fault.message.contains("has no cloud \"other\""));
    }
}
