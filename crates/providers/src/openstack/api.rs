//! Calls to Nova, Neutron, Glance and Cinder: their URLs, pages and errors.

use reqwest::{Method, StatusCode};
use serde_json::Value;
use stockman_api::{Fault, FaultKind};

use super::{OpenStack, login::login};
use crate::{
    Result,
    cloud::http::{Repeat, Reply, quote},
};

/// Of the Train release, from 2019.
const MICROVERSION: &str = "compute 2.79";
const PAGE: &str = "500";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Nova,
    Neutron,
    Glance,
    Cinder,
}

pub type Query = Vec<(String, String)>;

pub fn query<const N: usize>(pairs: [(&str, &str); N]) -> Query {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub fn text<'v>(value: &'v Value, name: &str) -> &'v str {
    value[name].as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

impl OpenStack {
    pub(super) fn url(&self, service: Service) -> Option<String> {
        let (types, version): (&[&str], _) = match service {
            Service::Nova => (&["compute"], ""),
            Service::Neutron => (&["network"], "/v2.0"),
            Service::Glance => (&["image"], "/v2"),
            Service::Cinder => (&["block-storage", "volumev3"], ""),
        };
        let login = self.login.lock();
        let url = types.iter().find_map(|kind| login.endpoints.get(*kind))?;
        Some(format!("{}{version}", url.strip_suffix(version).unwrap_or(url)))
    }

    /// `None` for a 404.
    async fn call(
        &self,
        method: Method,
        service: Service,
        path: &str,
        query: &Query,
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let absent = || Fault::invalid(format!("the cloud's catalogue has no {service:?}"));
        let url = format!("{}/{path}", self.url(service).ok_or_else(absent)?);
        let repeat = if method == Method::POST { Repeat::Never } else { Repeat::Freely };
        let send = || {
            let mut request = self.http.client.request(method.clone(), &url).query(query);
            request = request
                .header("x-auth-token", &self.login.lock().token)
                .header("accept", "application/json");
            if service == Service::Nova {
                request = request.header("openstack-api-version", MICROVERSION);
            }
            self.http
                .send(body.into_iter().fold(request, |request, body| request.json(body)), repeat)
        };
        let mut reply = send().await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            let renewed = login(&self.http, &self.access, &self.secret).await;
            // Ending the session is what stops a wrong password from being tried at every call.
            *self.login.lock() =
                renewed.inspect_err(|_| self.login.lock().expires = Default::default())?;
            reply = send().await?;
        }
        match reply.status {
            StatusCode::NOT_FOUND if method != Method::POST => Ok(None),
            status if status.is_success() && reply.body.is_empty() => Ok(Some(Value::Null)),
            status if status.is_success() => {
                let unreadable = |_| Fault::transient(format!("{service:?}'s reply is not JSON"));
                serde_json::from_str(&reply.body).map(Some).map_err(unreadable)
            }
            _ => Err(refusal(service, &reply)),
        }
    }

    pub(super) async fn get(&self, service: Service, path: &str) -> Result<Option<Value>> {
        self.call(Method::GET, service, path, &Query::new(), None).await
    }

    pub(super) async fn post(&self, service: Service, path: &str, body: Value) -> Result<Value> {
        Ok(self
            .call(Method::POST, service, path, &Query::new(), Some(&body))
            .await?
            .unwrap_or_default())
    }

    pub(super) async fn put(&self, service: Service, path: &str, body: Value) -> Result<()> {
        let reply = self.call(Method::PUT, service, path, &Query::new(), Some(&body)).await?;
        reply.map(drop).ok_or_else(|| Fault::transient(format!("{service:?} no longer has {path}")))
    }

    pub(super) async fn remove(&self, service: Service, path: &str) -> Result<()> {
        self.call(Method::DELETE, service, path, &Query::new(), None).await.map(drop)
    }

    /// Every page. `None` when the service has no such collection.
    pub(super) async fn list_if_served(
        &self,
        service: Service,
        path: &str,
        key: &str,
        mut query: Query,
    ) -> Result<Option<Vec<Value>>> {
        query.push(("limit".to_owned(), PAGE.to_owned()));
        let (mut all, fixed) = (Vec::new(), query.len());
        loop {
            let Some(mut page) = self.call(Method::GET, service, path, &query, None).await? else {
                return if all.is_empty() {
                    Ok(None)
                } else {
                    Err(Fault::transient("a listing broke off"))
                };
            };
            let has_more = page["next"].is_string()
                || items(&page[format!("{key}_links")]).any(|link| link["rel"] == "next");
            // A reply that lacks the list must not pass for an empty one.
            let Value::Array(found) = page[key].take() else {
                return Err(Fault::transient(format!("{service:?} lists no {key}")));
            };
            let last = found.last().map(|item| text(item, "id").to_owned()).filter(|_| has_more);
            all.extend(found);
            let Some(last) = last else { return Ok(Some(all)) };
            query.truncate(fixed);
            query.push(("marker".to_owned(), last));
        }
    }

    pub(super) async fn find(
        &self,
        service: Service,
        path: &str,
        key: &str,
        query: Query,
    ) -> Result<Vec<Value>> {
        let found = self.list_if_served(service, path, key, query).await?;
        found.ok_or_else(|| Fault::transient(format!("{service:?} answers 404 for {path}")))
    }
}

fn refusal(service: Service, reply: &Reply) -> Fault {
    let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let error = body.as_object().and_then(|fields| fields.values().next()).unwrap_or(&Value::Null);
    let (said, name) = (text(error, "message"), text(error, "type"));
    let kind = match reply.status.as_u16() {
        413 => FaultKind::Quota,
        403 | 409 if said.to_lowercase().contains("quota") => FaultKind::Quota,
        409 if name == "IpAddressGenerationFailure" => FaultKind::Quota,
        401 | 403 => FaultKind::Denied,
        400 | 404 => FaultKind::Invalid,
        // These may be a leaving machine's, and soon free.
        409 if ["IpAddressAlreadyAllocated", "IpAddressInUse", "MacAddressInUse"]
            .contains(&name) =>
        {
            FaultKind::Quota
        }
        _ => FaultKind::Transient,
    };
    // A server's own errors carry ids that differ each time, and each change of a condition is a write.
    let said = if said.is_empty() || reply.status.is_server_error() {
        reply.status.to_string()
    } else {
        quote(said)
    };
    Fault::new(kind, format!("{service:?}: {said}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_apart_by_status_and_wording() {
        let kind = |status, body: &str| {
            let (status, body) = (StatusCode::from_u16(status).unwrap(), body.to_owned());
            refusal(Service::Nova, &Reply { status, headers: Default::default(), body }).kind
        };
        assert_eq!(
            kind(403, r#"{"forbidden": {"message": "Quota exceeded for cores"}}"#),
            FaultKind::Quota
        );
        assert_eq!(
            kind(403, r#"{"forbidden": {"message": "Policy does not allow it"}}"#),
            FaultKind::Denied
        );
        assert_eq!(
            kind(409, r#"{"NeutronError": {"type": "PortInUse", "message": "in use"}}"#),
            FaultKind::Transient
        );
        assert_eq!(kind(400, "<html>"), FaultKind::Invalid);
        assert_eq!(kind(502, "<html>"), FaultKind::Transient);
    }
}
