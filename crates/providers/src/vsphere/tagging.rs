//! vCenter's tags, which only its REST API reaches, with a session of its own.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use stockman_api::{Fault, FaultKind};

use super::soap::{Managed, Soap};
use crate::{
    Result,
    cloud::http::{Repeat, Reply},
};

const SESSION_HEADER: &str = "vmware-api-session-id";

impl Soap {
    fn rest(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let url =
            self.url.join(&format!("rest/com/vmware/cis/{path}")).map_err(Fault::transient)?;
        Ok(self.http.client.request(method, url))
    }

    /// Attaches each tag to the machine. With no machine, it only sees that they exist.
    pub async fn tag(&self, ids: &[String], machine: Option<&Managed>) -> Result<()> {
        let is_urn = |id: &String| {
            id.starts_with("urn:")
                && id.chars().all(|c| c.is_ascii_alphanumeric() || ":-".contains(c))
        };
        if let Some(bad) = ids.iter().find(|id| !is_urn(id)) {
            return Err(Fault::invalid(format!(
                "tagIDs: write {bad:?} as its id, like urn:vmomi:InventoryServiceTag:UUID:GLOBAL"
            )));
        }
        if ids.is_empty() {
            return Ok(());
        }
        let login =
            self.rest(Method::POST, "session")?.basic_auth(&self.username, Some(&self.password));
        let reply = accepted(self.http.send(login, Repeat::Never).await?)?;
        let reply: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        let token =
            reply["value"].as_str().ok_or(Fault::transient("the reply is not vCenter's"))?;
        let tagging = async {
            for id in ids {
                let request = match machine {
                    None => self.rest(Method::GET, &format!("tagging/tag/id:{id}"))?,
                    Some(machine) => self
                        .rest(
                            Method::POST,
                            &format!("tagging/tag-association/id:{id}?~action=attach"),
                        )?
                        .json(&json!({ "object_id": { "id": machine.id, "type": machine.kind } })),
                };
                let reply =
                    self.http.send(request.header(SESSION_HEADER, token), Repeat::Freely).await?;
                if reply.status == 404 {
                    return Err(Fault::invalid(format!("vCenter has no tag {id}; correct tagIDs")));
                }
                accepted(reply)?;
            }
            Ok(())
        };
        let tagged = tagging.await;
        // vCenter allows only so many sessions. One that cannot be ended expires by itself.
        self.http
            .send(
                self.rest(Method::DELETE, "session")?.header(SESSION_HEADER, token),
                Repeat::Never,
            )
            .await
            .ok();
        tagged
    }
}

fn accepted(reply: Reply) -> Result<Reply> {
    match reply.status.as_u16() {
        200..300 => Ok(reply),
        401 | 403 => Err(Fault::new(
            FaultKind::Denied,
            "the credentials may not attach tags; allow them to assign vSphere tags",
        )),
        _ => Err(Fault::transient(format!("vCenter's tagging service answers {}", reply.status))),
    }
}
