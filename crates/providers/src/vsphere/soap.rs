//! vSphere's SOAP API: the session, properties and tasks.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use stockman_api::{Fault, FaultKind, StringMap};
use url::Url;
use xml::escape::escape_str_attribute;

use crate::cloud::xml::{Element, Paths, leaf, parse};
use crate::{
    Result,
    cloud::{
        http::{Http, Repeat, quote},
        wait,
    },
};

/// `xsi:type`. The parser drops prefixes, and references have a plain `type` too, so it is renamed.
pub const SCHEMA_TYPE: &str = "schemaType";

/// A reference to one of vCenter's managed objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Managed {
    pub kind: String,
    pub id: String,
}

impl Managed {
    pub fn at(parent: &Element, path: &str) -> Option<Self> {
        parent.all(path).first().and_then(|found| Self::of(found))
    }

    pub fn of(element: &Element) -> Option<Self> {
        Some(Self { kind: element.attributes.get("type")?.clone(), id: element.text("") })
    }

    /// As an element of that name.
    pub fn named(&self, name: &str) -> String {
        format!(
            r#"<{name} type="{}">{}</{name}>"#,
            escape_str_attribute(&self.kind),
            escape_str_attribute(&self.id)
        )
    }
}

/// The properties of a managed object that were asked for, by name.
pub struct Object {
    pub reference: Managed,
    pub properties: BTreeMap<String, Element>,
}

impl Object {
    pub fn text(&self, property: &str) -> String {
        self.properties.get(property).map(|value| value.text("")).unwrap_or_default()
    }

    pub fn all(&self, property: &str, path: &str) -> Vec<&Element> {
        self.properties.get(property).map(|value| value.all(path)).unwrap_or_default()
    }

    pub fn managed(&self, property: &str) -> Option<Managed> {
        Managed::of(self.properties.get(property)?)
    }
}

pub struct Soap {
    pub http: Http,
    pub url: Url,
    pub username: String,
    pub password: String,
    /// `None` before the login, and once the session has ended.
    cookie: Mutex<Option<String>>,
    /// The service's own description.
    pub content: Element,
}

/// OpenShift's Secret puts the server's name before each key, and may hold several servers' logins.
/// One server's password is never sent to another.
fn entry(secret: &StringMap, server: &str, name: &str) -> Result<String> {
    let mut of_any_server = secret.iter().filter(|(key, _)| key.ends_with(&format!(".{name}")));
    let only =
        of_any_server.next().filter(|_| of_any_server.next().is_none()).map(|(_, value)| value);
    let found = secret.get(&format!("{server}.{name}")).or(secret.get(name)).or(only);
    let found =
        found.ok_or_else(|| Fault::invalid(format!("its Secret has no key {name}; add it")))?;
    Ok(found.trim_end_matches(['\r', '\n']).to_owned())
}

impl Soap {
    pub async fn login(endpoint: &str, secret: &StringMap) -> Result<Self> {
        let url = format!("{}/sdk", endpoint.trim_end_matches('/').trim_end_matches("/sdk"));
        let http = Http::new(secret.get("ca.crt"), |_| false)?;
        let url = Url::parse(&url).map_err(Fault::transient)?;
        let server = url.host_str().unwrap_or_default();
        let [username, password] = ["username", "password"].map(|name| entry(secret, server, name));
        let mut soap = Self {
            http,
            url,
            username: username?,
            password: password?,
            cookie: Mutex::default(),
            content: Element::new(""),
        };
        let service =
            Managed { kind: "ServiceInstance".to_owned(), id: "ServiceInstance".to_owned() };
        let reply = soap.call("RetrieveServiceContent", &service, "").await?;
        soap.content = reply
            .all("returnval")
            .first()
            .copied()
            .cloned()
            .ok_or(Fault::transient("the reply is not vCenter's"))?;
        let login = leaf("userName", &soap.username) + &leaf("password", &soap.password);
        soap.call("Login", &soap.part("sessionManager")?, &login).await?;
        Ok(soap)
    }

    pub fn has_ended(&self) -> bool {
        self.cookie.lock().is_none()
    }

    /// One of the objects that the service's description names, such as `searchIndex`.
    pub fn part(&self, name: &str) -> Result<Managed> {
        Managed::at(&self.content, name)
            .ok_or(Fault::invalid(format!("the server has no {name}; name a vCenter")))
    }

    pub async fn call(&self, method: &str, this: &Managed, arguments: &str) -> Result<Element> {
        let envelope = format!(
            r#"<?xml version="1.0" encoding="UTF-8"?><Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns:xsd="http://www.w3.org/2001/XMLSchema"><Body><{method} xmlns="urn:vim25">{}{arguments}</{method}></Body></Envelope>"#,
            this.named("_this")
        );
        let request = self
            .http
            .client
            .post(self.url.clone())
            .header("content-type", "text/xml; charset=utf-8");
        let mut request = request.header("soapaction", "urn:vim25/6.5");
        if let Some(cookie) = &*self.cookie.lock() {
            request = request.header("cookie", cookie);
        }
        // Every fault comes with status 500, so only what is sure to be harmless is repeated.
        let repeat = if method.starts_with("Retrieve") || method.starts_with("Find") {
            Repeat::Freely
        } else {
            Repeat::Never
        };
        let reply = self.http.send(request.body(envelope), repeat).await?;
        if let Some(cookie) =
            reply.headers.get("set-cookie").and_then(|value| value.to_str().ok()?.split(';').next())
        {
            *self.cookie.lock() = Some(cookie.to_owned());
        }
        let renamed = reply
            .body
            .replace(" xsi:type=", " schemaType=")
            .replace(" XMLSchema-instance:type=", " schemaType=");
        let envelope = parse(&renamed)
            .map_err(|_| Fault::transient(format!("vCenter answers {}", reply.status)))?;
        if let Some(answer) = envelope.all(&format!("Body/{method}Response")).first() {
            return Ok((*answer).clone());
        }
        let detail = envelope.all("Body/Fault/detail").into_iter().flat_map(Paths::elements).next();
        let name = detail.map(|fault| fault.name.trim_end_matches("Fault")).unwrap_or_default();
        Err(self.fault(name, &envelope.text("Body/Fault/faultstring")))
    }

    fn fault(&self, name: &str, said: &str) -> Fault {
        let kind = match name {
            "InvalidLogin" => {
                return Fault::new(
                    FaultKind::Denied,
                    "vCenter refuses the credentials; correct them in the Site's Secret",
                );
            }
            "NotAuthenticated" => {
                *self.cookie.lock() = None;
                FaultKind::Transient
            }
            "NoPermission" => FaultKind::Denied,
            "NoDiskSpace" | "NoCompatibleHost" => FaultKind::ZoneFull,
            name if name.starts_with("Insufficient") => FaultKind::ZoneFull,
            "InvalidArgument" | "InvalidDeviceSpec" | "InvalidDatastore" | "NotSupported"
            | "InvalidRequest" => FaultKind::Invalid,
            _ => FaultKind::Transient,
        };
        Fault::new(kind, format!("vCenter: {name}: {}", quote(said)))
    }

    /// Starts a task and waits for its end.
    pub async fn run(&self, method: &str, this: &Managed, arguments: &str) -> Result<()> {
        let started = self.call(&format!("{method}_Task"), this, arguments).await?;
        let task = Managed::at(&started, "returnval")
            .ok_or(Fault::transient("vCenter started no task"))?;
        wait(|| async {
            let task = self.read(&task, &["info"]).await?;
            match task.all("info", "").first().map(|info| (info.text("state"), info)) {
                Some((state, _)) if state == "success" => Ok(Some(())),
                Some((state, info)) if state == "error" => {
                    let name = info
                        .all("error/fault")
                        .first()
                        .and_then(|fault| fault.attributes.get(SCHEMA_TYPE).cloned());
                    Err(self.fault(&name.unwrap_or_default(), &info.text("error/localizedMessage")))
                }
                _ => Ok(None),
            }
        })
        .await
    }

    pub async fn read(&self, object: &Managed, properties: &[&str]) -> Result<Object> {
        let found = self.retrieve(&object.kind, properties, &object.named("obj")).await?.pop();
        found.ok_or_else(|| Fault::transient(format!("vCenter no longer has {}", object.id)))
    }

    /// Every object of a type below `root`.
    pub async fn below(
        &self,
        root: &Managed,
        kind: &str,
        properties: &[&str],
    ) -> Result<Vec<Object>> {
        let arguments =
            format!("{}{}<recursive>true</recursive>", root.named("container"), leaf("type", kind));
        let made = self.call("CreateContainerView", &self.part("viewManager")?, &arguments).await?;
        let view =
            Managed::at(&made, "returnval").ok_or(Fault::transient("vCenter made no view"))?;
        let through = r#"<skip>true</skip><selectSet xsi:type="TraversalSpec"><type>ContainerView</type><path>view</path></selectSet>"#;
        let found =
            self.retrieve(kind, properties, &format!("{}{through}", view.named("obj"))).await;
        // It would end with the session anyway.
        self.call("DestroyView", &view, "").await.ok();
        found
    }

    async fn retrieve(&self, kind: &str, properties: &[&str], start: &str) -> Result<Vec<Object>> {
        let collector = self.part("propertyCollector")?;
        let paths: String = properties.iter().map(|path| leaf("pathSet", path)).collect();
        let wanted = format!(
            "<specSet><propSet>{}{paths}</propSet><objectSet>{start}</objectSet></specSet>",
            leaf("type", kind)
        );
        let mut page = self
            .call(
                "RetrievePropertiesEx",
                &collector,
                &format!("{wanted}<options><maxObjects>500</maxObjects></options>"),
            )
            .await?;
        let mut objects = Vec::new();
        loop {
            for found in page.all("returnval/objects") {
                // A property that is withheld must not pass for one that is not set.
                if let Some(missing) = found.all("missingSet/fault/fault").first() {
                    let name = missing.attributes.get(SCHEMA_TYPE).cloned().unwrap_or_default();
                    return Err(self.fault(&name, "a property cannot be read"));
                }
                let property = |entry: &&Element| {
                    Some((entry.text("name"), (*entry.all("val").first()?).clone()))
                };
                let properties = found.all("propSet").iter().filter_map(property).collect();
                objects.extend(
                    Managed::at(found, "obj").map(|reference| Object { reference, properties }),
                );
            }
            match page.text("returnval/token") {
                token if token.is_empty() => return Ok(objects),
                token => {
                    page = self
                        .call("ContinueRetrievePropertiesEx", &collector, &leaf("token", token))
                        .await?
                }
            }
        }
    }
}
