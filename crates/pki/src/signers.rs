//! Kubernetes' built-in signers, with the rules that its manual gives for each.

use std::{net::IpAddr, time::Duration};

use rcgen::{ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, SanType, SigningKey};
use x509_parser::prelude::{
    FromDer, GeneralName, ParsedExtension, X509CertificationRequest, X509Name, parse_x509_pem,
};

use crate::{API_SERVER_USER, Authority, Error, Profile, Result, YEAR};

/// Where a certificate's body has its subject. Its public key follows.
const SUBJECT_FIELD: usize = 5;
const CLIENT: &str = "client auth";
const SERVER: &str = "server auth";
const SIGNATURE: &str = "digital signature";
const ENCIPHERMENT: &str = "key encipherment";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signer {
    Client,
    KubeletClient,
    KubeletServing,
}

impl Signer {
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("kubernetes.io/")? {
            "kube-apiserver-client" => Some(Self::Client),
            "kube-apiserver-client-kubelet" => Some(Self::KubeletClient),
            "kubelet-serving" => Some(Self::KubeletServing),
            _ => None,
        }
    }
}

/// The spec of a CertificateSigningRequest, whose signature an API server has checked.
pub struct Order<'a> {
    pub signer: Signer,
    pub request: &'a [u8],
    pub usages: &'a [String],
    pub lifetime: Option<Duration>,
}

fn refused(cause: impl Into<String>) -> Error {
    Error::Refused(cause.into())
}

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(refused(rule)) }
}

impl Order<'_> {
    fn check(&self, subject: &X509Name<'_>, names: &[SanType]) -> Result<()> {
        let purpose = if self.signer == Signer::KubeletServing { SERVER } else { CLIENT };
        let is_allowed =
            |usage: &String| [purpose, SIGNATURE, ENCIPHERMENT].contains(&usage.as_str());
        if !self.usages.iter().any(|usage| usage == purpose) || !self.usages.iter().all(is_allowed)
        {
            return Err(refused(format!(
                "the usages must include {purpose:?}, and may add only {SIGNATURE:?} and {ENCIPHERMENT:?}"
            )));
        }
        // A name that cannot be read here could still be read by an API server.
        let read = |name: &x509_parser::x509::AttributeTypeAndValue<'_>| {
            name.as_str().map(str::to_owned).map_err(|_| refused("the subject must be in UTF-8"))
        };
        let users: Vec<String> = subject.iter_common_name().map(read).collect::<Result<_>>()?;
        let groups: Vec<String> = subject.iter_organization().map(read).collect::<Result<_>>()?;
        if self.signer == Signer::Client {
            // Nothing could take these rights back, and the audit log could not tell who used them.
            let is_reserved = |name: &&String| {
                name.starts_with("stockman:")
                    || [API_SERVER_USER, "system:masters"].contains(&name.as_str())
            };
            return users.iter().chain(&groups).find(is_reserved).map_or(Ok(()), |name| {
                Err(refused(format!("{name} is the control plane's own; choose another name")))
            });
        }
        let is_node = matches!(&users[..], [user] if user.starts_with("system:node:"));
        require(is_node, "the common name must begin with system:node:")?;
        require(groups == ["system:nodes"], "the only organization must be system:nodes")?;
        if self.signer == Signer::KubeletClient {
            return require(names.is_empty(), "it may have no subject alternative names");
        }
        let is_host = |name: &SanType| matches!(name, SanType::DnsName(_) | SanType::IpAddress(_));
        require(
            !names.is_empty() && names.iter().all(is_host),
            "it needs a DNS name or an IP address, and may have no other alternative names",
        )
    }
}

fn alternative_names(request: &X509CertificationRequest<'_>) -> Result<Vec<SanType>> {
    let asked =
        request.requested_extensions().into_iter().flatten().flat_map(
            |extension| match extension {
                ParsedExtension::SubjectAlternativeName(names) => &names.general_names[..],
                _ => &[],
            },
        );
    let convert = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(SanType::DnsName(name.try_into().ok()?)),
        GeneralName::RFC822Name(name) => Some(SanType::Rfc822Name(name.try_into().ok()?)),
        GeneralName::URI(name) => Some(SanType::URI(name.try_into().ok()?)),
        GeneralName::IPAddress(octets) => {
            let ipv4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            ipv4.or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok().map(SanType::IpAddress)
        }
        _ => None,
    };
    let unknown =
        || refused("an alternative name is no DNS name, IP address, e-mail address or URI");
    asked.map(|name| convert(name).ok_or_else(unknown)).collect()
}

/// Returns the encoded items of a DER sequence.
fn items(sequence: &[u8]) -> Result<Vec<Vec<u8>>> {
    let read =
        yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|item| item.read_der()));
    read.map_err(|error| Error::Certificate(error.to_string().into()))
}

impl Authority {
    /// Returns the certificate, which lasts a year at most.
    pub fn sign_order(&self, order: &Order<'_>) -> Result<String> {
        let unreadable = || refused("the request is no PKCS #10 request in PEM");
        let (_, pem) = parse_x509_pem(order.request).map_err(|_| unreadable())?;
        let (_, request) =
            X509CertificationRequest::from_der(&pem.contents).map_err(|_| unreadable())?;
        let asked = &request.certification_request_info;
        let names = alternative_names(&request)?;
        order.check(&asked.subject, &names)?;

        let lifetime = order.lifetime.map_or(YEAR, |asked| asked.min(YEAR));
        let mut params = Profile::client("draft").lasting(lifetime).params()?;
        params.subject_alt_names = names;
        if order.signer == Signer::KubeletServing {
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        }
        if order.usages.iter().any(|usage| usage == ENCIPHERMENT) {
            params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
        }
        // rcgen keeps one organization of a subject, and a user may be in several groups. So it
        // makes a draft, which then gets the request's own subject and key, byte for byte.
        let key = KeyPair::from_pem(&self.credential.key.0)?;
        let draft = items(params.signed_by(&key, &self.issuer()?)?.der())?;
        let [body, algorithm, _] = &draft[..] else { return Err(unreadable()) };
        let mut fields = items(body)?;
        let own = [asked.subject.as_raw().to_vec(), asked.subject_pki.raw.to_vec()];
        fields.splice(SUBJECT_FIELD..SUBJECT_FIELD + 2, own);
        let body = yasna::construct_der(|writer| {
            writer
                .write_sequence(|all| fields.iter().for_each(|field| all.next().write_der(field)));
        });
        let signature = key.sign(&body)?;
        let certificate = yasna::construct_der(|writer| {
            writer.write_sequence(|all| {
                all.next().write_der(&body);
                all.next().write_der(algorithm);
                all.next().write_bitvec_bytes(&signature, signature.len() * 8);
            });
        });
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let leaf = pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate), config);
        Ok(leaf + self.bridge.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Holder, new_key, time_left};

    fn sign(signer: Signer, profile: Profile, usages: &[&str]) -> Result<(Authority, String)> {
        let authority = Authority::generate("ca")?;
        let request = profile.request(&new_key()?)?;
        let usages: Vec<String> = usages.iter().map(ToString::to_string).collect();
        let lifetime = Some(Duration::from_secs(600));
        let order = Order { signer, request: request.as_bytes(), usages: &usages, lifetime };
        authority.sign_order(&order).map(|certificate| (authority, certificate))
    }

    #[test]
    fn a_certificate_has_the_subject_and_the_lifetime_that_were_asked_for() {
        let (authority, text) =
            sign(Signer::Client, Profile::client("ann").in_group("dev"), &[CLIENT]).unwrap();
        let (_, leaf) = parse_x509_pem(text.as_bytes()).unwrap();
        let (_, root) = parse_x509_pem(authority.certificate().as_bytes()).unwrap();
        let root = root.parse_x509().unwrap();
        leaf.parse_x509().unwrap().verify_signature(Some(root.public_key())).unwrap();
        let holder = Holder::from_der(&leaf.contents).unwrap();
        assert_eq!((&*holder.user, holder.group.as_deref()), ("ann", Some("dev")));
        assert!((500..=600).contains(&time_left(&text).unwrap().as_secs()));
    }

    #[test]
    fn each_signer_refuses_what_its_rules_forbid() {
        let node = |hosts: &[&str]| {
            let hosts = hosts.iter().map(ToString::to_string).collect();
            Profile::server("system:node:a", hosts).in_group("system:nodes")
        };
        let user = Profile::client;
        for (signer, profile, usage, refusal) in [
            (Signer::Client, user("ann"), SERVER, Some("usages must include")),
            (Signer::Client, user("ann").in_group("system:masters"), CLIENT, Some("own")),
            (Signer::Client, user("ann").in_group("stockman:admins"), CLIENT, Some("own")),
            (Signer::Client, user(API_SERVER_USER), CLIENT, Some("own")),
            (Signer::KubeletClient, node(&[]), CLIENT, None),
            (Signer::KubeletClient, node(&["a"]), CLIENT, Some("no subject alternative")),
            (
                Signer::KubeletClient,
                user("ann").in_group("system:nodes"),
                CLIENT,
                Some("common name"),
            ),
            (Signer::KubeletClient, user("system:node:a"), CLIENT, Some("organization")),
            (Signer::KubeletServing, node(&["a", "10.0.0.9"]), SERVER, None),
            (Signer::KubeletServing, node(&[]), SERVER, Some("needs a DNS name")),
        ] {
            let error =
                sign(signer, profile.clone(), &[usage, SIGNATURE]).err().map(|e| e.to_string());
            assert_eq!(error.is_some(), refusal.is_some(), "{profile:?}: {error:?}");
            assert!(
                error.zip(refusal).is_none_or(|(said, part)| said.contains(part)),
                "{profile:?}"
            );
        }
    }
}
