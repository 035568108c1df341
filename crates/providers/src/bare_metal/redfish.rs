//! A host's power and virtual media, over Redfish.

use reqwest::Method;
use serde_json::{Value, json};
use stockman_api::{Bmc, Fault, FaultKind, StringMap};
use url::Url;

use crate::{
    Result,
    cloud::{
        http::{Http, Repeat, quote},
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
    async fn call(
        &self,
        method: Method,
        link: &Value,
        body: Option<Value>,
        etag: Option<&str>,
    ) -> Result<Value> {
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
        if let Some(body) = &body {
            request = request.json(body);
        }
        if let Some(etag) = etag {
            request = request.header("if-match", etag);
        }
        let reply = self.http.send(request, repeat).await?;
        let mut content: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        match reply.status.as_u16() {
            200..300 => {
                if let Some((fields, etag)) = content.as_object_mut().zip(reply.headers.get("etag"))
                {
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
                let said = error["@Message.ExtendedInfo"][0]["Message"]
                    .as_str()
                    .or(error["message"].as_str());
                Err(Fault::transient(format!(
                    "its BMC answers {}: {}",
                    reply.status,
                    quote(said.unwrap_or_default())
                )))
            }
        }
    }

    async fn get(&self, link: &Value) -> Result<Value> {
        self.call(Method::GET, link, None, None).await
    }

    async fn post(&self, link: &Value, body: Value) -> Result<()> {
        self.call(Method::POST, link, Some(body), None).await.map(drop)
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
            let drive = self.get(&member[LINK]).await?;
            if drive["MediaTypes"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|kind| kind == "CD" || kind == "DVD")
            {
                return Ok(drive);
            }
        }
        Err(Fault::new(FaultKind::Denied, "its BMC has no virtual CD drive; remove bmc.image"))
    }

    /// The next boot is from that image, or else from the disk.
    pub async fn boot_from(&self, image: Option<&String>) -> Result<()> {
        let drive = self.drive().await?;
        if drive["Inserted"] == true {
            self.post(action(&drive, "#VirtualMedia.EjectMedia"), json!({})).await?;
        }
        if let Some(image) = image {
            self.post(action(&drive, "#VirtualMedia.InsertMedia"), json!({ "Image": image }))
                .await?;
        }
        let target = if image.is_some() { "Cd" } else { "Hdd" };
        let boot = json!({ "Boot": { "BootSourceOverrideEnabled": "Once", "BootSourceOverrideTarget": target } });
        let system = self.system().await?;
        self.call(
            Method::PATCH,
            &json!(self.system.path()),
            Some(boot),
            system["@odata.etag"].as_str(),
        )
        .await
        .map(drop)
    }
}
