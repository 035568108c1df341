//! A certificate authority, and the certificates that it signs.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use stockman_api::agent::Sensitive;
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, X509CertificationRequest, parse_x509_pem};

use crate::{ProvenKey, Result, new_key, new_secret};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const YEAR: Duration = DAY.saturating_mul(365);
pub const DECADE: Duration = YEAR.saturating_mul(10);
/// Certificates are dated back by up to this much, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

const MOST_BRIDGES: usize = 10;

#[derive(Clone, Debug)]
pub struct Authority {
    pub(crate) own: Credential,
    /// For each rotation, the new authority's certificate, signed by the one before. They go out with
    /// all that this one signs, so a program that read its authority long ago accepts that too.
    pub(crate) bridge: Option<String>,
    pub(crate) previous: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Credential {
    pub certificate: String,
    pub key: Sensitive,
}

/// What a certificate says.
#[derive(Clone, Debug)]
pub struct Profile {
    user: String,
    group: Option<String>,
    pub(crate) hosts: Vec<String>,
    usages: Vec<ExtendedKeyUsagePurpose>,
    lifetime: Duration,
}

impl Profile {
    pub fn client(user: &str) -> Self {
        let usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Self { user: user.to_owned(), group: None, hosts: Vec::new(), usages, lifetime: YEAR }
    }

    /// `hosts` are DNS names and IP addresses.
    pub fn server(name: &str, hosts: Vec<String>) -> Self {
        Self { hosts, usages: vec![ExtendedKeyUsagePurpose::ServerAuth], ..Self::client(name) }
    }

    pub fn peer(name: &str, hosts: Vec<String>) -> Self {
        let mut profile = Self::server(name, hosts);
        profile.usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        profile
    }

    pub fn in_group(self, group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }

    pub fn lasting(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// A signing request that asks for these names. Stockman's own authorities ignore them.
    pub fn request(&self, key: &Sensitive) -> Result<String> {
        let mut params = CertificateParams::new(self.hosts.clone())?;
        params.distinguished_name = self.params()?.distinguished_name;
        Ok(params.serialize_request(&KeyPair::from_pem(&key.0)?)?.pem()?)
    }

    /// Whether `request` asks for these names and no others, as another cluster's signer would
    /// grant whatever it asks for.
    pub fn matches(&self, request: &str) -> Result<bool> {
        let asked = |request: &str| {
            let (_, pem) = parse_x509_pem(request.as_bytes()).ok()?;
            let (_, parsed) = X509CertificationRequest::from_der(&pem.contents).ok()?;
            let info = &parsed.certification_request_info;
            let extensions: Vec<Vec<u8>> =
                info.attributes().iter().map(|attribute| attribute.value.to_vec()).collect();
            Some((info.subject.as_raw().to_vec(), extensions))
        };
        let expected = asked(&self.request(&new_key()?)?);
        Ok(expected.is_some() && asked(request) == expected)
    }

    fn params(&self) -> Result<CertificateParams> {
        let mut params = CertificateParams::new(self.hosts.clone())?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(group) = &self.group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.distinguished_name.push(DnType::CommonName, &self.user);
        // The default serial number follows from the key, and keys are kept across renewals.
        params.serial_number = Some(SerialNumber::from_slice(&new_secret()?.0.as_bytes()[..20]));
        params.not_before = OffsetDateTime::now_utc() - CLOCK_SKEW.min(self.lifetime / 10);
        params.not_after = OffsetDateTime::now_utc() + self.lifetime;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.clone_from(&self.usages);
        params.use_authority_key_identifier_extension = true;
        Ok(params)
    }
}

fn authority_params(name: &str) -> Result<CertificateParams> {
    let mut params = Profile::client(name).lasting(DECADE).params()?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params.extended_key_usages.clear();
    Ok(params)
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let key = new_key()?;
        let certificate = authority_params(name)?.self_signed(&KeyPair::from_pem(&key.0)?)?.pem();
        Ok(Self { own: Credential { certificate, key }, bridge: None, previous: None })
    }

    /// `name` must differ from this one's.
    pub fn successor(&self, name: &str) -> Result<Self> {
        let next = Self::generate(name)?;
        let key = KeyPair::from_pem(&next.own.key.0)?;
        let bridge = authority_params(name)?.signed_by(&key, &self.issuer()?)?.pem();
        let earlier =
            self.bridge.iter().flat_map(|all| all.split_inclusive("-----END CERTIFICATE-----\n"));
        let bridge = bridge + &earlier.take(MOST_BRIDGES - 1).collect::<String>();
        Ok(Self { bridge: Some(bridge), previous: Some(self.certificate().to_owned()), ..next })
    }

    /// From the texts that [`Self::credential`] gave.
    pub fn from_credential(own: Credential) -> Self {
        Self { own, bridge: None, previous: None }
    }

    pub fn credential(&self) -> &Credential {
        &self.own
    }

    pub fn certificate(&self) -> &str {
        &self.own.certificate
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_pem(self.certificate(), KeyPair::from_pem(&self.own.key.0)?)?)
    }

    pub fn sign(&self, profile: &Profile, key: &ProvenKey) -> Result<String> {
        self.certify(profile, &key.0)
    }

    /// A new key with its certificate.
    pub fn issue(&self, profile: &Profile) -> Result<Credential> {
        let key = new_key()?;
        Ok(Credential { certificate: self.certify(profile, &KeyPair::from_pem(&key.0)?)?, key })
    }

    fn certify(&self, profile: &Profile, key: &impl PublicKeyData) -> Result<String> {
        let leaf = profile.params()?.signed_by(key, &self.issuer()?)?.pem();
        Ok(leaf + self.bridge.as_deref().unwrap_or_default())
    }
}

impl Credential {
    /// The certificate and the key in one text, as HTTP clients take them.
    pub fn bundle(&self) -> Vec<u8> {
        format!("{}{}", self.certificate, self.key.0).into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_matches_only_the_profile_that_it_was_made_from() {
        let node = |name: &str, host: &str| {
            Profile::server(name, vec![host.to_owned()]).in_group("system:nodes")
        };
        let (own, key) = (node("system:node:a", "10.0.0.2"), new_key().unwrap());
        assert!(own.matches(&own.request(&key).unwrap()).unwrap());
        for other in [
            node("system:node:b", "10.0.0.2"),
            node("system:node:a", "10.0.0.3"),
            own.clone().in_group("system:masters"),
        ] {
            assert!(!own.matches(&other.request(&key).unwrap()).unwrap());
        }
        assert!(!own.matches("junk").unwrap());
    }
}
