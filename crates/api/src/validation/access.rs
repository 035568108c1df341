//! Who may get in: a Cluster's endpoint, certificates and OpenID provider, and a Tenant's members.

use std::net::Ipv4Addr;

use kube::ResourceExt;

use super::{Problem, names, plain_url};
use crate::{Certificates, ClusterSpec, Endpoint, Oidc, Tenant, client_range};

/// Its host and port.
pub fn endpoint(given: &str) -> Result<(String, u16), Problem> {
    const FIELD: &str = "spec.controlPlane.endpoint";
    let (host, port) = match given.split_once(':') {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
        None => (given, Some(Endpoint::PORT)),
    };
    let is_host = host.parse::<Ipv4Addr>().is_ok() || names::subdomain(FIELD, host).is_ok();
    let fix = "write a DNS name or an IPv4 address, like api.example.com or 10.0.0.5:443";
    let bad = || Problem::new(FIELD, format!("{given:?} is not a host; {fix}"));
    Ok((host.to_owned(), port.filter(|_| is_host).ok_or_else(bad)?))
}

pub fn allowed_clients(spec: &ClusterSpec) -> Result<(), Problem> {
    const FIELD: &str = "spec.controlPlane.allowFrom";
    let asked = &spec.control_plane.allow_from;
    if let Some(index) = asked.iter().position(|text| client_range(text).is_none()) {
        let message = "it is no address or range; write one like 192.0.2.7 or 192.0.2.0/24";
        return Err(Problem::new(format!("{FIELD}[{index}]"), message));
    }
    let is_elsewhere = spec.control_plane.endpoint.is_some() || spec.kubeconfig_secret.is_some();
    if is_elsewhere && !asked.is_empty() {
        return Err(Problem::new(FIELD, "this cluster's endpoint is your own; restrict it there"));
    }
    Ok(())
}

/// The name in a personal credential. Names with a colon are Kubernetes' and Stockman's own, and
/// have rights of their own, as the API server's does. A slash marks a tenant's user.
pub fn user_name(field: &str, name: &str) -> Result<(), Problem> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@._+-".contains(c);
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
        let fix = "write up to 64 letters, digits and @._+-";
        return Err(Problem::new(field, format!("{name:?} is no user's name; {fix}")));
    }
    if name == crate::user::API_SERVER {
        return Err(Problem::new(field, format!("{name:?} is a component's name; choose another")));
    }
    Ok(())
}

pub fn certificates(certificates: &Certificates) -> Result<(), Problem> {
    const FIELD: &str = "spec.certificates.lifetime";
    certificates.overlap.length("spec.certificates.overlap")?;
    if certificates.lifetime.length(FIELD)?.unsigned_abs() != certificates.usable_lifetime() {
        return Err(Problem::new(FIELD, "it is out of range; write one from 2m to 8760h"));
    }
    Ok(())
}

/// An API server does not start with a provider that fails these checks.
pub fn oidc(oidc: &Oidc) -> Result<(), Problem> {
    let problem = |field: &str, fix: &str| Err(Problem::new(format!("spec.oidc.{field}"), fix));
    let is_issuer = plain_url(&oidc.issuer).is_some_and(|url| url.scheme() == "https")
        && oidc.issuer.starts_with("https://")
        && oidc.issuer != "https://kubernetes.default.svc.cluster.local";
    if !is_issuer {
        return problem(
            "issuer",
            "write the provider's https URL, with no user, query or fragment",
        );
    }
    let texts = [
        ("clientId", Some(&oidc.client_id)),
        ("usernameClaim", oidc.username_claim.as_ref()),
        ("groupsClaim", oidc.groups_claim.as_ref()),
    ];
    if let Some((field, _)) = texts.iter().find(|(_, text)| text.is_some_and(String::is_empty)) {
        return problem(field, "it is empty; fill it in");
    }
    if oidc.ca.as_deref().is_some_and(|ca| !holds_certificates(ca)) {
        return problem("ca", "it is not a PEM certificate; paste it with its BEGIN and END lines");
    }
    Ok(())
}

pub fn tenant(tenant: &Tenant) -> Result<(), Problem> {
    names::dns_label("metadata.name", &tenant.name_any(), 63)?;
    let Some(own) = tenant.spec.oidc.clone() else { return Ok(()) };
    if let Some(at) = own.members.iter().position(|m| m.subject.is_some() == m.group.is_some()) {
        return Err(Problem::new(
            format!("spec.oidc.members[{at}]"),
            "set either subject or group",
        ));
    }
    oidc(&Oidc {
        issuer: own.issuer,
        client_id: own.client_id,
        username_claim: None,
        groups_claim: own.groups_claim,
        prefix: None,
        ca: own.ca,
    })
}

fn holds_certificates(text: &str) -> bool {
    let mut blocks = x509_parser::pem::Pem::iter_from_buffer(text.as_bytes()).peekable();
    blocks.peek().is_some() && blocks.all(|block| block.is_ok_and(|pem| pem.parse_x509().is_ok()))
}
