//! AWS's query protocol: signing, pages and errors.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use quick_xml::{Reader, events::Event};
use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use stockman_api::{Access, Fault, FaultKind};

use super::spec::Filter;
use super::{
    messages::{Done, ErrorDetail, Failure, Page},
    parameters::Parameters,
};
use crate::{
    Result,
    cloud::http::{Http, Repeat, Reply, quote},
};

/// EC2's replies may lag by a few minutes. It shows an instance that has ended for about an hour,
/// so one that vanishes sooner than this has not ended.
pub const LONGEST_LAG: Duration = Duration::from_secs(300);

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
pub const GROUP_NOT_FOUND: &str = "InvalidGroup.NotFound";
pub const TOKEN_OF_ENDED: &str = "IdempotentInstanceTerminated";
pub const TOKEN_IN_USE: &str = "IdempotentParameterMismatch";

/// Two calls refuse to give as many at once as the others do.
fn page_size(action: &str) -> usize {
    match action {
        "DescribeInstanceTypes" | "DescribeRouteTables" => 100,
        _ => 500,
    }
}

#[derive(Clone, Copy)]
pub enum Service {
    Ec2,
    Sts,
    Balancers,
    /// The older of two APIs that share a name.
    ClassicBalancers,
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Sts => "sts",
            Self::Balancers | Self::ClassicBalancers => "elasticloadbalancing",
        }
    }

    fn version(self) -> &'static str {
        match self {
            Self::Ec2 => "2016-11-15",
            Self::Sts => "2011-06-15",
            Self::Balancers => "2015-12-01",
            Self::ClassicBalancers => "2012-06-01",
        }
    }

    fn public_url(self, region: &str) -> String {
        let domain = match region.split('-').next() {
            Some("cn") => "amazonaws.com.cn",
            Some("eusc") => "amazonaws.eu",
            _ => "amazonaws.com",
        };
        format!("https://{}.{region}.{domain}/", self.name())
    }

    /// The URL that the Site gives in place of AWS's own.
    pub fn endpoint(self, access: &Access) -> Option<String> {
        let own = match self {
            Self::Ec2 => &access.endpoints.ec2,
            Self::Sts => &access.endpoints.sts,
            Self::Balancers | Self::ClassicBalancers => &access.endpoints.elasticloadbalancing,
        };
        own.clone().or(access.endpoint.clone())
    }
}

pub struct Api {
    pub http: Http,
    pub region: String,
    pub access: Access,
    pub credentials: Credentials,
}

impl Api {
    fn signed(&self, service: Service, body: String) -> Result<RequestBuilder> {
        let url =
            service.endpoint(&self.access).unwrap_or_else(|| service.public_url(&self.region));
        let identity = self.credentials.clone().into();
        let signing = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(service.name())
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(Fault::transient)?;
        let headers = [("content-type", FORM)].into_iter();
        let signable =
            SignableRequest::new("POST", &url, headers, SignableBody::Bytes(body.as_bytes()))
                .map_err(Fault::transient)?;
        let signature = sign(signable, &signing.into()).map_err(Fault::transient)?;
        let mut request = self.http.client.post(&url).header("content-type", FORM);
        for (name, value) in signature.output().headers() {
            request = request.header(name, value);
        }
        Ok(request.body(body))
    }

    /// Returns the body of a reply that tells of success.
    async fn send(&self, service: Service, action: &str, parameters: Parameters) -> Result<String> {
        let request = self.signed(service, parameters.into_form(action, service.version()))?;
        // EC2 itself would know a repeated launch by its token. What only resembles EC2 may not.
        let repeat = match action {
            "RunInstances" | "RebootInstances" | "CreateLoadBalancer" => Repeat::Never,
            _ => Repeat::Freely,
        };
        let reply = self.http.send(request, repeat).await?;
        // EC2 tells of a dry run's success with an error.
        if reply.status.is_success() || has_code(&reply, &["DryRunOperation"]) {
            return Ok(reply.body);
        }
        Err(refusal(action, &reply))
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        parameters: Parameters,
    ) -> Result<T> {
        read(&self.send(service, action, parameters).await?)
    }

    /// A call whose reply says nothing but that it worked.
    pub async fn act(&self, service: Service, action: &str, parameters: Parameters) -> Result<()> {
        self.call::<Done>(service, action, parameters).await.map(drop)
    }

    /// What EC2 has that passes all of `filters`, from every page.
    pub async fn describe<T: DeserializeOwned>(
        &self,
        action: &str,
        filters: &[Filter],
    ) -> Result<Vec<T>> {
        self.describe_with(action, Parameters::filtered(filters)).await
    }

    pub async fn describe_with<T: DeserializeOwned>(
        &self,
        action: &str,
        asked: Parameters,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut token = None;
        loop {
            let parameters =
                asked.clone().with("MaxResults", page_size(action)).with_some("NextToken", token);
            let body = self.send(Service::Ec2, action, parameters).await?;
            // Any other document, such as a proxy's page, would read as an empty list.
            if !has_root(&body, &format!("{action}Response")) {
                return Err(Fault::transient("the reply is not EC2's"));
            }
            let page: Page<T> = read(&body)?;
            all.extend(page.found.items);
            token = page.next_token;
            if token.is_none() {
                return Ok(all);
            }
        }
    }
}

fn read<T: DeserializeOwned>(body: &str) -> Result<T> {
    quick_xml::de::from_str(body).map_err(|error| {
        Fault::transient(format!("the cloud's reply is not XML as AWS writes it: {error}"))
    })
}

fn has_root(body: &str, name: &str) -> bool {
    let mut reader = Reader::from_str(body);
    loop {
        match reader.read_event() {
            Ok(Event::Start(root) | Event::Empty(root)) => {
                return root.local_name().into_inner() == name;
            }
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

fn error_in(reply: &Reply) -> Option<ErrorDetail> {
    read::<Failure>(&reply.body).ok()?.first()
}

fn has_code(reply: &Reply, codes: &[&str]) -> bool {
    error_in(reply).and_then(|error| error.code).is_some_and(|code| codes.contains(&code.as_str()))
}

pub fn is_throttled(reply: &Reply) -> bool {
    !reply.status.is_success() && has_code(reply, &["RequestLimitExceeded", "Throttling"])
}

/// Whether AWS itself refused a call, with one of these codes.
pub fn is_coded(fault: &Fault, codes: &[&str]) -> bool {
    fault.message.split_once(": ").is_some_and(|(code, _)| codes.contains(&code))
}

fn refusal(action: &str, reply: &Reply) -> Fault {
    let Some(ErrorDetail { code: Some(code), message }) = error_in(reply) else {
        return Fault::transient(format!("AWS answers {}", reply.status));
    };
    let kind = match code.as_str() {
        // Their messages can hold the key's id and the signed request.
        "AuthFailure"
        | "InvalidClientTokenId"
        | "SignatureDoesNotMatch"
        | "ExpiredToken"
        | "RequestExpired" => {
            let message = format!("AWS refuses the credentials ({code}); correct them");
            return Fault::new(FaultKind::Denied, message);
        }
        "UnauthorizedOperation" | "AccessDenied" => {
            // A service may call another with the caller's rights, and then names that action.
            let after = message.split_once("not authorized to perform: ");
            let denied = after.and_then(|(_, rest)| rest.split_whitespace().next());
            let denied = denied.map_or_else(|| action.to_owned(), quote);
            let message = format!("the credentials may not call {denied}; allow it");
            return Fault::new(FaultKind::Denied, message);
        }
        "OptInRequired"
        | "PendingVerification"
        | "Blocked"
        | "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => FaultKind::Denied,
        "Unsupported"
        | "SpotMaxPriceTooLow"
        | "UnfulfillableCapacity"
        | "ReservationCapacityExceeded" => FaultKind::ZoneFull,
        code if code.starts_with("Insufficient") => FaultKind::ZoneFull,
        code if code.ends_with("Exceeded") || code.starts_with("TooMany") => FaultKind::Quota,
        // The last means that an instance exists which EC2 does not show everywhere yet.
        TOKEN_OF_ENDED | TOKEN_IN_USE | "InvalidInstanceID.NotFound" => FaultKind::Transient,
        "IncorrectInstanceState" | "IncorrectState" | "InvalidTarget" | "InvalidInstance" => {
            FaultKind::Transient
        }
        // Each group is looked up just before it is named, so this one is too new to show everywhere.
        GROUP_NOT_FOUND => FaultKind::Transient,
        _ if reply.status.is_server_error() => FaultKind::Transient,
        _ => FaultKind::Invalid,
    };
    Fault::new(kind, format!("{code}: {}", quote(&message)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::reply;

    /// As EC2 writes the error, and as the other services do.
    fn replies(status: u16, code: &str) -> [Reply; 2] {
        let error = format!("<Error><Code>{code}</Code><Message>AKIA</Message></Error>");
        [
            reply(status, &format!("<Response><Errors>{error}</Errors></Response>")),
            reply(status, &format!("<ErrorResponse>{error}<RequestId/></ErrorResponse>")),
        ]
    }

    #[test]
    fn errors_are_told_apart_by_their_codes() {
        let cases = [
            (500, "InsufficientInstanceCapacity", FaultKind::ZoneFull),
            (400, "InsufficientFreeAddressesInSubnet", FaultKind::ZoneFull),
            (400, "ReservationCapacityExceeded", FaultKind::ZoneFull),
            (400, "VcpuLimitExceeded", FaultKind::Quota),
            (400, "TooManyLoadBalancers", FaultKind::Quota),
            (400, "InvalidGroup.NotFound", FaultKind::Transient),
            (400, "InvalidAMIID.NotFound", FaultKind::Invalid),
            (400, "IdempotentParameterMismatch", FaultKind::Transient),
            (400, "IncorrectInstanceState", FaultKind::Transient),
            (500, "InternalError", FaultKind::Transient),
            (401, "AuthFailure", FaultKind::Denied),
            (403, "UnauthorizedOperation", FaultKind::Denied),
        ];
        for (status, code, kind) in cases {
            for reply in replies(status, code) {
                let fault = refusal("RunInstances", &reply);
                assert_eq!(fault.kind, kind, "{code}");
                assert_eq!(fault.message.contains("AKIA"), kind != FaultKind::Denied, "{code}");
                assert!(!is_throttled(&reply));
            }
        }
        assert!(replies(503, "RequestLimitExceeded").iter().all(is_throttled));
        let from_a_proxy = refusal("RunInstances", &reply(400, "<html><br>no"));
        assert_eq!(from_a_proxy, Fault::transient("AWS answers 400 Bad Request"));
    }

    #[test]
    fn china_has_a_domain_of_its_own() {
        assert_eq!(Service::Ec2.public_url("us-east-2"), "https://ec2.us-east-2.amazonaws.com/");
        assert_eq!(
            Service::Sts.public_url("cn-north-1"),
            "https://sts.cn-north-1.amazonaws.com.cn/"
        );
    }

    #[test]
    fn a_denial_names_the_action_that_a_service_took_with_the_callers_rights() {
        let words = "User: arn:AKIA is not authorized to perform: ec2:DescribeVpcs on resource";
        let body = format!("<Error><Code>AccessDenied</Code><Message>{words}</Message></Error>");
        let denied = reply(403, &format!("<ErrorResponse>{body}</ErrorResponse>"));
        assert_eq!(
            refusal("CreateLoadBalancer", &denied).message,
            "the credentials may not call ec2:DescribeVpcs; allow it"
        );
    }
}
