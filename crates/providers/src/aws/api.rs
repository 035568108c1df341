//! AWS's query protocol: signing, pages and errors.

use std::time::SystemTime;

use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use stockman_api::{Access, Fault, FaultKind, native::aws::Filter};

use super::Aws;
use crate::{
    Result,
    cloud::{
        http::{Repeat, Reply, quote},
        xml::{self, Element, Paths},
    },
};

pub const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const BALANCERS: &str = "elasticloadbalancing";
/// The older of two APIs that share a name.
pub const CLASSIC_BALANCERS: &str = "classic";

#[derive(Clone, Default)]
pub struct Parameters(pub Vec<(String, String)>);

impl Parameters {
    /// An empty value, or a zero, is left out.
    pub fn with(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        let value = Some(value.to_string()).filter(|value| !value.is_empty() && value != "0");
        self.0.extend(value.map(|value| (name.into(), value)));
        self
    }

    pub fn filtered<'f>(self, filters: impl IntoIterator<Item = &'f Filter>) -> Self {
        filters.into_iter().zip(1..).fold(self, |mut own, (filter, n)| {
            own.0.push((format!("Filter.{n}.Name"), filter.name.clone()));
            own.0.extend(
                filter
                    .values
                    .iter()
                    .zip(1..)
                    .map(|(value, m)| (format!("Filter.{n}.Value.{m}"), value.clone())),
            );
            own
        })
    }

    pub fn tagged(
        mut self,
        prefix: &str,
        tags: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> Self {
        for ((key, value), n) in tags.into_iter().zip(1..) {
            self.0.push((format!("{prefix}Tag.{n}.Key"), key.to_string()));
            self.0.push((format!("{prefix}Tag.{n}.Value"), value.to_string()));
        }
        self
    }
}

pub fn one(name: &str, value: impl ToString) -> Parameters {
    Parameters::default().with(name, value)
}

pub fn filter(name: &str, value: &str) -> Filter {
    Filter { name: name.to_owned(), values: vec![value.to_owned()] }
}

pub fn endpoint(access: &Access, service: &str) -> String {
    let region = access.region.as_deref().unwrap_or_default();
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    access
        .endpoint
        .clone()
        .unwrap_or_else(|| format!("https://{service}.{region}.amazonaws.com{country}/"))
}

pub fn form(
    service: &str,
    action: &str,
    parameters: impl IntoIterator<Item = (String, String)>,
) -> String {
    let version = match service {
        "sts" => "2011-06-15",
        BALANCERS => "2015-12-01",
        CLASSIC_BALANCERS => "2012-06-01",
        _ => "2016-11-15",
    };
    let mut form = url::form_urlencoded::Serializer::new(String::new());
    form.append_pair("Action", action)
        .append_pair("Version", version)
        .extend_pairs(parameters)
        .finish()
}

pub fn is_throttled(reply: &Reply) -> bool {
    !reply.status.is_success()
        && ["<Code>RequestLimitExceeded<", "<Code>Throttling<"]
            .iter()
            .any(|code| reply.body.contains(code))
}

impl Aws {
    pub(super) async fn ec2(&self, action: &str, parameters: Parameters) -> Result<Element> {
        self.call("ec2", action, parameters).await
    }

    pub(super) async fn balancers(&self, action: &str, parameters: Parameters) -> Result<Element> {
        self.call(BALANCERS, action, parameters).await
    }

    pub(super) async fn call(
        &self,
        api: &str,
        action: &str,
        parameters: Parameters,
    ) -> Result<Element> {
        let service = if api == CLASSIC_BALANCERS { BALANCERS } else { api };
        let (url, body) = (endpoint(&self.access, service), form(api, action, parameters.0));
        let identity = self.credentials.clone().into();
        let signing =
            SigningParams::builder().identity(&identity).region(self.region()).name(service);
        let signing = signing
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(Fault::transient)?;
        let request = SignableRequest::new(
            "POST",
            &url,
            [("content-type", FORM)].into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let signed =
            sign(request.map_err(Fault::transient)?, &signing.into()).map_err(Fault::transient)?;
        let request = self.http.client.post(&url).header("content-type", FORM).body(body.clone());
        let request = signed
            .output()
            .headers()
            .fold(request, |request, (name, value)| request.header(name, value));
        // EC2 itself would know a repeated launch by its token. What only resembles EC2 may not.
        let repeat = if ["RunInstances", "RebootInstances"].contains(&action) {
            Repeat::Never
        } else {
            Repeat::Freely
        };
        let reply = self.http.send(request, repeat).await?;
        if reply.status.is_success() { xml::parse(&reply.body) } else { refusal(action, &reply) }
    }

    /// The elements at `path` on every page.
    pub(super) async fn describe(
        &self,
        action: &str,
        parameters: Parameters,
        path: &str,
    ) -> Result<Vec<Element>> {
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let page = self
                .ec2(action, parameters.clone().with("MaxResults", 500).with("NextToken", &token))
                .await?;
            if page.name != format!("{action}Response") {
                return Err(Fault::transient("the reply is not EC2's"));
            }
            all.extend(page.all(path).into_iter().cloned());
            token = page.text("nextToken");
            if token.is_empty() {
                return Ok(all);
            }
        }
    }
}

fn refusal(action: &str, reply: &Reply) -> Result<Element> {
    let body = xml::parse(&reply.body).unwrap_or_else(|_| Element::new(""));
    let part = |name: &str| {
        body.text(&format!("Errors/Error/{name}")) + &body.text(&format!("Error/{name}"))
    };
    let code = part("Code");
    let kind = match code.as_str() {
        "DryRunOperation" => return Ok(body),
        "" => return Err(Fault::transient(format!("AWS answers {}", reply.status))),
        // Their messages can hold the key's id and the signed request.
        "AuthFailure"
        | "InvalidClientTokenId"
        | "SignatureDoesNotMatch"
        | "ExpiredToken"
        | "RequestExpired" => {
            return Err(Fault::new(
                FaultKind::Denied,
                format!("AWS refuses the credentials ({code}); correct them"),
            ));
        }
        "UnauthorizedOperation" | "AccessDenied" => {
            return Err(Fault::new(
                FaultKind::Denied,
                format!("the credentials may not call {action}; allow it"),
            ));
        }
        "OptInRequired" | "PendingVerification" | "Blocked" => FaultKind::Denied,
        "Unsupported"
        | "SpotMaxPriceTooLow"
        | "UnfulfillableCapacity"
        | "ReservationCapacityExceeded" => FaultKind::ZoneFull,
        code if code.starts_with("Insufficient") => FaultKind::ZoneFull,
        code if code.ends_with("Exceeded") => FaultKind::Quota,
        // Both mean that an instance exists which EC2 does not show everywhere yet.
        "IdempotentParameterMismatch" | "InvalidInstanceID.NotFound" => FaultKind::Transient,
        "IncorrectInstanceState" | "IncorrectState" | "InvalidTarget" | "InvalidInstance" => {
            FaultKind::Transient
        }
        _ if reply.status.is_server_error() => FaultKind::Transient,
        _ => FaultKind::Invalid,
    };
    Err(Fault::new(kind, format!("{code}: {}", quote(&part("Message")))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_apart_by_their_codes() {
        let cases = [
            (500, "InsufficientInstanceCapacity", FaultKind::ZoneFull),
            (400, "InsufficientFreeAddressesInSubnet", FaultKind::ZoneFull),
            (400, "VcpuLimitExceeded", FaultKind::Quota),
            (400, "InvalidAMIID.NotFound", FaultKind::Invalid),
            (400, "IdempotentParameterMismatch", FaultKind::Transient),
            (500, "InternalError", FaultKind::Transient),
            (401, "AuthFailure", FaultKind::Denied),
        ];
        for (status, code, kind) in cases {
            let body = format!(
                "<Response><Errors><Error><Code>{code}</Code><Message>AKIA</Message></Error></Errors></Response>"
            );
            let reply = Reply {
                status: reqwest::StatusCode::from_u16(status).unwrap(),
                headers: Default::default(),
                body,
            };
            let fault = refusal("RunInstances", &reply).unwrap_err();
            assert_eq!(
                (fault.kind, fault.message.contains("AKIA")),
                (kind, kind != FaultKind::Denied),
                "{code}"
            );
        }
    }
}
