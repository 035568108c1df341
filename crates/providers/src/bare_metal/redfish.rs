//! A host's power and virtual media, over Redfish.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use stockman_api::{Bmc, Fault, FaultKind, StringMap};
use url::Url;

use crate::{
    Result,
    cloud::{
        http::{Http, Repeat, Reply, quote},
        wait,
    },
};

const LINK: &str = "@odata.id";

pub struct Redfish {
    http: Http,
    system: Url,
    username: String,
    password: String,
}

fn action<'v>(resource: &'v Value, name: &str) -> &'v Value {
    &resource["Actions"][name]["target"]
}

fn content(reply: Reply) -> Result<Value> {
    let mut content: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    match reply.status.as_u16() {
        200..300 => {
            if let Some((fields, etag)) = content.as_object_mut().zip(reply.headers.get("etag")) {
                fields.insert("@odata.etag".to_owned(), json!(etag.to_str().ok()));
            }
            Ok(content)
        }
        401 | 403 => Err(Fault::new(
            FaultKind::Denied,
            "its BMC refuses the credentials; correct them in the Secret",
        )),
        _ => {
            let error = &content["error"];
            let said =
                error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
            Err(Fault::transient(format!(
                "its BMC answers {}: {}",
                reply.status,
                quote(said.unwrap_or_default())
            )))
        }
    }
}

impl Redfish {
    pub fn new(bmc: &Bmc, secret: &StringMap) -> Result<Self> {
        let part = |name: &str| {
            let found = secret.get(name).map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
            found.ok_or(Fault::new(
                FaultKind::Denied,
                format!("its BMC's Secret has no key {name}; add it"),
            ))
        };
        let http = if bmc.skip_verification {
            Http::unverified()
        } else {
            Http::new(secret.get("ca.crt"), |_| false)
        };
        let system = bmc.url.parse().map_err(Fault::transient)?;
        Ok(Self { http: http?, system, username: part("username")?, password: part("password")? })
    }

    /// `link` is one that the BMC gave. The password goes to no other host, whatever it says.
    async fn send(
        &self,
        method: Method,
        link: &Value,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<Reply> {
        let url = link.as_str().and_then(|link| self.system.join(link).ok());
        let url = url.filter(|url| url.origin() == self.system.origin());
        let url = url.ok_or(Fault::new(
            FaultKind::Denied,
            "its BMC lacks a part of Redfish that is needed",
        ))?;
        let repeat = if method == Method::POST { Repeat::Never } else { Repeat::Freely };
        let mut request =
            self.http.client.request(method, url).header("accept", "application/json");
        request =
            request.header("odata-version", "4.0").basic_auth(&self.username, Some(&self.password));
        if let Some(body) = body {
            request = request.json(body);
        }
        if let Some(etag) = etag {
            request = request.header("if-match", etag);
        }
        self.http.send(request, repeat).await
    }

    async fn get(&self, link: &Value) -> Result<Value> {
        content(self.send(Method::GET, link, None, None).await?)
    }

    async fn post(&self, link: &Value, body: Value) -> Result<()> {
        content(self.send(Method::POST, link, Some(&body), None).await?).map(drop)
    }

    /// Some BMCs give a weak ETag and take only its strong form, and some take none at all.
    async fn patch(&self, link: &Value, body: Value) -> Result<()> {
        let resource = self.get(link).await?;
        let given = resource["@odata.etag"].as_str().filter(|etag| !etag.is_empty());
        for etag in given.into_iter().chain(given.and_then(|etag| etag.strip_prefix("W/"))) {
            let reply = self.send(Method::PATCH, link, Some(&body), Some(etag)).await?;
            if reply.status != StatusCode::PRECONDITION_FAILED {
                return content(reply).map(drop);
            }
        }
        content(self.send(Method::PATCH, link, Some(&body), None).await?).map(drop)
    }

    async fn system(&self) -> Result<Value> {
        self.get(&json!(self.system.path())).await
    }

    pub async fn is_off(&self) -> Result<bool> {
        let system = self.system().await?;
        let state = system["PowerState"]
            .as_str()
            .ok_or(Fault::transient("its BMC's URL leads to no system"))?;
        Ok(state == "Off")
    }

    pub async fn switch(&self, on: bool) -> Result<()> {
        let (state, reset) = if on { ("On", "On") } else { ("Off", "ForceOff") };
        let system = self.system().await?;
        // Some refuse the state that they are in.
        if system["PowerState"] != state {
            self.post(action(&system, "#ComputerSystem.Reset"), json!({ "ResetType": reset }))
                .await?;
        }
        wait(|| async { Ok((self.system().await?["PowerState"] == state).then_some(())) }).await
    }

    /// Older BMCs keep it under their manager, and not the system.
    async fn drive(&self) -> Result<Value> {
        let mut holder = self.system().await?;
        if holder["VirtualMedia"].is_null() {
            holder = self.get(&holder["Links"]["ManagedBy"][0][LINK]).await?;
        }
        let media = self.get(&holder["VirtualMedia"][LINK]).await?;
        for member in media["Members"].as_array().into_iter().flatten() {
            let mut drive = self.get(&member[LINK]).await?;
            if drive["MediaTypes"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|kind| kind == "CD" || kind == "DVD")
            {
                drive[LINK] = member[LINK].clone();
                return Ok(drive);
            }
        }
        Err(Fault::new(FaultKind::Denied, "its BMC has no virtual CD drive; remove bmc.image"))
    }

    /// Some BMCs refuse the optional parameters, and others insist on them. So each is sent only
    /// once a refusal has named it.
    async fn insert(&self, drive: &Value, image: &str) -> Result<()> {
        let link = action(drive, "#VirtualMedia.InsertMedia");
        if link.is_null() {
            return self
                .patch(
                    &drive[LINK],
                    json!({ "Image": image, "Inserted": true, "WriteProtected": true }),
                )
                .await;
        }
        let protocol = image.split("://").next().unwrap_or_default().to_uppercase();
        let optional = [
            ("TransferProtocolType", &*protocol),
            ("TransferMethod", "Stream"),
            ("UserName", "none"),
            ("Password", "none"),
        ];
        let mut body = json!({ "Image": image });
        loop {
            let reply = self.send(Method::POST, link, Some(&body), None).await?;
            // A password that is sent again after a 401 counts towards a lockout.
            let may_retry =
                !reply.status.is_success() && ![401, 403].contains(&reply.status.as_u16());
            let is_missed = |(name, _): &&(&str, &str)| {
                may_retry && body.get(name).is_none() && reply.body.contains(name)
            };
            match optional.iter().find(is_missed) {
                Some((name, value)) => body[name] = json!(value),
                None => return content(reply).map(drop),
            }
        }
    }

    async fn eject(&self, drive: &Value) -> Result<()> {
        match action(drive, "#VirtualMedia.EjectMedia") {
            Value::Null => {
                self.patch(&drive[LINK], json!({ "Image": null, "Inserted": false })).await
            }
            link => self.post(link, json!({})).await,
        }
    }

    /// The next boot is from that image, or else from the disk.
    pub async fn boot_from(&self, image: Option<&String>) -> Result<()> {
        let drive = self.drive().await?;
        if drive["Inserted"] == true {
            self.eject(&drive).await?;
        }
        if let Some(image) = image {
            self.insert(&drive, image).await?;
        }
        let system = self.system().await?;
        let target = if image.is_some() { virtual_cd(&system) } else { "Hdd" };
        let mut boot =
            vec![("BootSourceOverrideEnabled", "Once"), ("BootSourceOverrideTarget", target)];
        // What a resource of pending settings has, the system itself does not take.
        let settings = &system["@Redfish.Settings"]["SettingsObject"][LINK];
        let pending = if settings.is_null() { Value::Null } else { self.get(settings).await? };
        let deferred =
            boot.extract_if(.., |(name, _)| pending["Boot"].get(*name).is_some()).collect();
        for (link, fields) in [(settings, deferred), (&json!(self.system.path()), boot)] {
            if !fields.is_empty() {
                self.patch(link, json!({ "Boot": Value::from_iter(fields) })).await?;
            }
        }
        Ok(())
    }
}

/// Supermicro's boards accept `Cd`, and then look for a real drive. One model is like everyone else's.
fn virtual_cd(system: &Value) -> &'static str {
    let is = |field: &str, name: &str| {
        system[field].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name))
    };
    let allowed = system["Boot"]["BootSourceOverrideTarget@Redfish.AllowableValues"].as_array();
    let has_usb_cd = allowed.is_some_and(|all| all.contains(&json!("UsbCd")));
    if has_usb_cd && is("Manufacturer", "supermicro") && !is("Model", "ars-111gl-nhr") {
        "UsbCd"
    } else {
        "Cd"
    }
}
