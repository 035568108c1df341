//! A simulated host, with an SSH server and a Redfish BMC on loopback. It runs no script, but
//! recognises each one and acts as that would.

use std::sync::Arc;

use parking_lot::Mutex;
use russh::{
    Channel, ChannelId,
    keys::{
        PrivateKey,
        ssh_key::{LineEnding, private::Ed25519Keypair},
    },
    server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey},
};
use serde_json::{Value, json};
use stockman_api::StringMap;
use tokio::net::TcpListener;

use super::scripts;
use crate::testing::{Call, serve_with_headers, strings};

#[derive(Default)]
pub struct SimulatedHost {
    pub is_off: bool,
    /// Its sshd hangs up on every connection.
    pub is_silent: bool,
    pub mark: Option<String>,
    pub install_fails: bool,
    pub is_leaving: bool,
    pub has_cd: bool,
    /// It has the file that a release leaves.
    pub is_used: bool,
    /// It boots from its disk, whatever is in its drive.
    pub ignores_cd: bool,
    /// The status with which its BMC refuses everything.
    pub bmc_refusal: Option<u16>,
    pub bmc_requests: usize,
    pub quirk: Option<Quirk>,
    pub boot_target: String,
    /// Everything that was done to it, in order.
    pub events: Vec<String>,
}

/// How real BMCs differ from the standard's plainest reading, by what sushy has met.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// Its drive has no actions, and is changed by PATCH.
    NoMediaActions,
    /// It refuses to insert an image until it is told all of these.
    NeedsParameters(&'static [&'static str]),
    /// It takes `Cd` as a target, and boots its virtual drive only as `UsbCd`.
    Supermicro,
    /// The boot target is written to a resource of pending settings.
    SettingsObject,
    /// It gives a weak ETag, and takes only its strong form.
    WeakEtag,
    /// It refuses the very ETag that it gave.
    BrokenEtag,
}

pub type Shared = Arc<Mutex<SimulatedHost>>;

pub fn key(seed: u8) -> PrivateKey {
    PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32]))
}

pub fn secret() -> StringMap {
    let key = key(1).to_openssh(LineEnding::LF).unwrap();
    strings([("ssh-privatekey", key.as_str()), ("username", "user"), ("password", "password")])
}

impl SimulatedHost {
    /// Returns the host, and its entry for a Site.
    pub async fn start(self, name: &str) -> (Shared, Value) {
        let host = Arc::new(Mutex::new(self));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let entry = json!({
            "name": name, "address": "127.0.0.1", "port": listener.local_addr().unwrap().port(),
            "hostKey": key(7).public_key().to_openssh().unwrap(),
            "bmc": { "url": serve_with_headers(&host, Self::redfish, &[("etag", r#"W/"1""#)]).await + "/system" },
        });
        let mut config = server::Config::default();
        config.keys.push(key(7));
        tokio::spawn(accept(listener, Arc::new(config), host.clone()));
        (host, entry)
    }

    /// Returns the exit status and the output.
    fn run(&mut self, script: &str) -> (u32, String) {
        let word_after = |prefix: &str| {
            let word = script.rsplit_once(prefix)?.1.split_whitespace().next()?;
            Some(word.trim_matches('\'').to_owned())
        };
        if script.contains(scripts::USED) {
            return (0, if self.is_used { "" } else { scripts::UNUSED }.to_owned());
        }
        let Some(owner) = word_after("\nowner=") else {
            let is_for_mark = script.contains(scripts::MARK);
            return (
                0,
                if is_for_mark {
                    self.mark.clone().unwrap_or_default()
                } else {
                    "one\ntwo\n".to_owned()
                },
            );
        };
        if self.mark.as_ref().is_some_and(|mark| *mark != owner) {
            return (0, "it belongs to another".to_owned());
        }
        let event = if script.contains("umask 077") {
            self.mark = Some(owner);
            if self.install_fails {
                return (1, "first\ncurl: no route".to_owned());
            }
            "join"
        } else if script.contains("boot_id") {
            self.is_leaving = !self.is_leaving;
            if self.is_leaving {
                return (0, scripts::REBOOTING.to_owned());
            }
            self.mark = None;
            self.is_used = true;
            "clean"
        } else if let Some(next) = word_after("!= ours ] || put_mark ") {
            self.mark = Some(next);
            "retag"
        } else if script.contains("systemctl disable stockman-agent") {
            "stop"
        } else if script.contains("--no-block reboot") {
            "reboot"
        } else {
            return (0, if self.mark.is_some() { "ours\n" } else { "free\n" }.to_owned());
        };
        self.events.push(event.to_owned());
        (0, "ours\n".to_owned())
    }

    fn refusal(&self, call: &Call, body: &Value) -> Option<(u16, String)> {
        let is_patch = call.method == "PATCH";
        let refused = |status, error: Value| Some((status, json!({ "error": error }).to_string()));
        match self.quirk? {
            Quirk::NeedsParameters(names) if call.path == "/insert" => {
                let missing = names.iter().find(|name| body.get(**name).is_none())?;
                let detail = json!({ "RelatedProperties": [format!("#/{missing}")], "Severity": "Critical" });
                refused(
                    400,
                    json!({ "code": "Base.1.5.ActionParameterMissing", "@Message.ExtendedInfo": [detail] }),
                )
            }
            Quirk::SettingsObject
                if call.path == "/system"
                    && body["Boot"].get("BootSourceOverrideTarget").is_some() =>
            {
                refused(400, json!({ "message": "the property is read-only" }))
            }
            Quirk::WeakEtag if is_patch && call.header("if-match") != r#""1""# => {
                refused(412, json!({}))
            }
            Quirk::BrokenEtag if is_patch && !call.header("if-match").is_empty() => {
                refused(412, json!({}))
            }
            _ => None,
        }
    }

    fn redfish(&mut self, call: Call) -> (u16, String) {
        self.bmc_requests += 1;
        if let Some(status) = self.bmc_refusal {
            return (status, json!({ "error": { "message": "busy" } }).to_string());
        }
        let body: Value = serde_json::from_str(&call.body).unwrap_or_default();
        let link = |path: &str| json!({ "@odata.id": path });
        if let Some(refusal) = self.refusal(&call, &body) {
            return refusal;
        }
        let has = |quirk| self.quirk == Some(quirk);
        let cd_target = if has(Quirk::Supermicro) { "UsbCd" } else { "Cd" };
        let reply = match (call.method.as_str(), call.path.as_str()) {
            ("GET", "/pending") => json!({ "Boot": { "BootSourceOverrideTarget": "None" } }),
            ("GET", "/cd") if has(Quirk::NoMediaActions) => {
                json!({ "@odata.id": "/cd", "MediaTypes": ["CD"], "Inserted": self.has_cd })
            }
            ("GET", "/system") => json!({
                "PowerState": if self.is_off { "Off" } else { "On" },
                "Manufacturer": if has(Quirk::Supermicro) { "Supermicro" } else { "Other" },
                "Boot": { "BootSourceOverrideTarget@Redfish.AllowableValues": ["Hdd", "Cd", "UsbCd"] },
                "@Redfish.Settings": has(Quirk::SettingsObject).then(|| json!({ "SettingsObject": link("/pending") })),
                "Links": { "ManagedBy": [link("/manager")] },
                "Actions": { "#ComputerSystem.Reset": { "target": "/reset" } },
            }),
            ("GET", "/manager") => json!({ "VirtualMedia": link("/media") }),
            ("GET", "/media") => json!({ "Members": [link("/floppy"), link("/cd")] }),
            ("GET", "/floppy") => json!({ "MediaTypes": ["Floppy"] }),
            ("GET", "/cd") => json!({
                "MediaTypes": ["CD"], "Inserted": self.has_cd,
                "Actions": {
                    "#VirtualMedia.InsertMedia": { "target": "/insert" },
                    "#VirtualMedia.EjectMedia": { "target": "/eject" },
                },
            }),
            (_, path) => {
                match path {
                    "/reset" => self.is_off = body["ResetType"] == "ForceOff",
                    "/insert" | "/eject" => self.has_cd = path == "/insert",
                    "/cd" => self.has_cd = body["Inserted"] == true && body["Image"].is_string(),
                    _ => {}
                }
                if let Some(target) = body["Boot"]["BootSourceOverrideTarget"].as_str() {
                    self.boot_target = target.to_owned();
                }
                let boots_cd = self.has_cd && !self.ignores_cd && self.boot_target == cd_target;
                if body["ResetType"] == "On" && boots_cd {
                    self.mark = None;
                    self.is_used = false;
                }
                let detail = body["ResetType"]
                    .as_str()
                    .or(body["Boot"]["BootSourceOverrideTarget"].as_str());
                self.events.push(detail.unwrap_or(&path[1..]).to_owned());
                Value::Null
            }
        };
        (200, reply.to_string())
    }
}

async fn accept(listener: TcpListener, config: Arc<server::Config>, host: Shared) {
    while let Ok((stream, _)) = listener.accept().await {
        let answers = matches!(*host.lock(), SimulatedHost { is_off: false, is_silent: false, .. });
        if answers {
            stream.set_nodelay(true).unwrap();
            let shell = Shell { host: host.clone(), script: Vec::new() };
            tokio::spawn(server::run_stream(config.clone(), stream, shell).await.unwrap());
        }
    }
}

struct Shell {
    host: Shared,
    script: Vec<u8>,
}

impl server::Handler for Shell {
    type Error = russh::Error;

    async fn auth_publickey(
        &mut self,
        _: &str,
        _: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Self::Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        Ok(())
    }

    async fn data(
        &mut self,
        _: ChannelId,
        data: &[u8],
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        self.script.extend_from_slice(data);
        Ok(())
    }

    async fn channel_eof(
        &mut self,
        id: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        let (status, output) = self.host.lock().run(&String::from_utf8_lossy(&self.script));
        match status {
            0 => session.data(id, output.into_bytes())?,
            _ => session.extended_data(id, 1, output.into_bytes())?,
        }
        session.exit_status_request(id, status)?;
        session.close(id)
    }
}
