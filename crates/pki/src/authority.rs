//! A certificate authority, and the certificates that it signs.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use stockman_api::agent::Sensitive;
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, X509CertificationRequest, parse_x509_pem};

use crate::{ProvenKey, Result, certificates_in, new_key, new_secret};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const YEAR: Duration = DAY.saturating_mul(365);
pub const DECADE: Duration = YEAR.saturating_mul(10);
/// Certificates are dated back by up to this much, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

/// Every handshake carries the bridges, so only those of the latest rotations are kept.
const MOST_BRIDGES: usize = 10;

/// The part of a subject from which Kubernetes reads a user's uid.
const UID_ATTRIBUTE: [u64; 8] = [1, 3, 6, 1, 4, 1, 57683, 2];

#[derive(Clone, Debug)]
pub struct Authority {
    pub(crate) credential: Credential,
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
    pub(crate) user: String,
    pub(crate) group: Option<String>,
    uid: Option<String>,
    pub(crate) hosts: Vec<String>,
    usages: Vec<ExtendedKeyUsagePurpose>,
    lifetime: Duration,
}

impl Profile {
    pub fn client(user: &str) -> Self {
        let usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Self {
            user: user.to_owned(),
            group: None,
            uid: None,
            hosts: Vec::new(),
            usages,
            lifetime: YEAR,
        }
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

    /// An API server shows it as the user's `uid`, in its audit log too.
    pub fn with_uid(self, uid: &str) -> Self {
        Self { uid: Some(uid.to_owned()), ..self }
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

    pub(crate) fn params(&self) -> Result<CertificateParams> {
        let mut params = CertificateParams::new(self.hosts.clone())?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(group) = &self.group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.distinguished_name.push(DnType::CommonName, &self.user);
        if let Some(uid) = &self.uid {
            params.distinguished_name.push(DnType::CustomDnType(UID_ATTRIBUTE.into()), uid);
        }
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

fn authority_params(name: &str, lifetime: Duration) -> Result<CertificateParams> {
    let mut params = Profile::client(name).lasting(lifetime).params()?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params.extended_key_usages.clear();
    Ok(params)
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let key = new_key()?;
        let certificate =
            authority_params(name, DECADE)?.self_signed(&KeyPair::from_pem(&key.0)?)?.pem();
        Ok(Self { credential: Credential { certificate, key }, bridge: None, previous: None })
    }

    /// The authority that takes this one's place. Its `name` must differ from this one's.
    pub fn successor(&self, name: &str) -> Result<Self> {
        let next = Self::generate(name)?;
        let key = KeyPair::from_pem(&next.credential.key.0)?;
        let bridge = authority_params(name, DECADE)?.signed_by(&key, &self.issuer()?)?.pem();
        let earlier = self.bridge.iter().flat_map(|all| certificates_in(all));
        let bridge = bridge + &earlier.take(MOST_BRIDGES - 1).collect::<String>();
        Ok(Self { bridge: Some(bridge), previous: Some(self.certificate().to_owned()), ..next })
    }

    /// The certificate of an issuer for one personal credential: this authority's key under another
    /// name. A chain is built by name, so nothing that trusts this authority accepts what that issuer
    /// signs. An API server does only while it lists the issuer, which makes the credential revocable.
    pub fn personal_issuer(&self, id: &str, lifetime: Duration) -> Result<String> {
        let key = KeyPair::from_pem(&self.credential.key.0)?;
        Ok(authority_params(id, lifetime)?.self_signed(&key)?.pem())
    }

    /// Signs as an issuer that [`Self::personal_issuer`] has made.
    pub fn as_personal_issuer(&self, certificate: &str) -> Self {
        let key = self.credential.key.clone();
        Self::from_credential(Credential { certificate: certificate.to_owned(), key })
    }

    /// Rebuilds an authority from the texts that [`Self::credential`] gave.
    pub fn from_credential(credential: Credential) -> Self {
        Self { credential, bridge: None, previous: None }
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    pub fn certificate(&self) -> &str {
        &self.credential.certificate
    }

    pub(crate) fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_pem(
            self.certificate(),
            KeyPair::from_pem(&self.credential.key.0)?,
        )?)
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
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
        server::WebPkiClientVerifier,
    };

    use super::*;
    use crate::{Holder, install_tls, is_due_for_renewal, public_key, time_left};

    fn chain(pem: &str) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(pem.as_bytes()).map(|part| part.unwrap()).collect()
    }

    /// Whether TLS would take the certificate from a client, and from a server named `a.test`, when
    /// its clock is that many seconds off.
    fn is_accepted(root: &Authority, certificate: &str, offset: i64) -> [bool; 2] {
        let mut roots = RootCertStore::empty();
        roots.add(chain(root.certificate()).remove(0)).unwrap();
        let seconds = UnixTime::now().as_secs().saturating_add_signed(offset);
        let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let chain = chain(certificate);
        let of_clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), install_tls())
                .build()
                .unwrap();
        let of_servers = WebPkiServerVerifier::builder_with_provider(roots.into(), install_tls())
            .build()
            .unwrap();
        let name = "a.test".try_into().unwrap();
        [
            of_clients.verify_client_cert(&chain[0], &chain[1..], now).is_ok(),
            of_servers.verify_server_cert(&chain[0], &chain[1..], &name, &[], now).is_ok(),
        ]
    }

    #[test]
    fn a_certificate_serves_only_its_purpose_and_its_names() {
        let authority = Authority::generate("ca").unwrap();
        for (profile, expected) in [
            (Profile::client("a.test"), [true, false]),
            (Profile::server("a", vec!["a.test".into()]), [false, true]),
            (Profile::peer("a", vec!["a.test".into()]), [true, true]),
            (Profile::peer("a", vec!["b.test".into()]), [true, false]),
        ] {
            let certificate = authority.issue(&profile).unwrap().certificate;
            assert_eq!(is_accepted(&authority, &certificate, 0), expected, "{profile:?}");
        }
    }

    #[test]
    fn a_certificate_allows_for_a_slow_clock_and_ends_with_its_lifetime() {
        let authority = Authority::generate("ca").unwrap();
        let lasting = |lifetime| authority.issue(&Profile::client("a").lasting(lifetime)).unwrap();
        let certificate = lasting(DAY).certificate;
        let offsets = [-360, -240, 86_300, 86_500];
        let accepted = offsets.map(|offset| is_accepted(&authority, &certificate, offset)[0]);
        assert_eq!(accepted, [false, true, true, false]);
        assert!((86_300..=86_400).contains(&time_left(&certificate).unwrap().as_secs()));
        assert!(!is_due_for_renewal(&certificate).unwrap());
        assert!(!is_due_for_renewal(&lasting(Duration::from_secs(100)).certificate).unwrap());

        let expired = lasting(Duration::ZERO).certificate;
        assert!(is_due_for_renewal(&expired).unwrap() && time_left(&expired).unwrap().is_zero());
        assert!(time_left("junk").unwrap_err().to_string().contains("cannot be read"));
    }

    #[test]
    fn an_old_root_accepts_what_its_successors_sign_but_not_the_reverse() {
        let first = Authority::generate("ca-1").unwrap();
        let mut latest = first.successor("ca-2").unwrap().successor("ca-3").unwrap();
        let signed_by = |ca: &Authority| ca.issue(&Profile::client("a")).unwrap().certificate;
        assert!(is_accepted(&first, &signed_by(&latest), 0)[0]);
        assert!(is_accepted(&latest, &signed_by(&latest), 0)[0]);
        assert!(!is_accepted(&latest, &signed_by(&first), 0)[0]);

        for generation in 4..=13 {
            latest = latest.successor(&format!("ca-{generation}")).unwrap();
        }
        assert_eq!(chain(&signed_by(&latest)).len(), 1 + MOST_BRIDGES);
    }

    #[test]
    fn an_authority_certifies_a_requests_key_and_ignores_its_names() {
        let authority = Authority::generate("ca").unwrap();
        let authority = Authority::from_credential(authority.credential().clone());
        let key = new_key().unwrap();
        let request = Profile::client("admin").in_group("system:masters").request(&key).unwrap();
        let proven = ProvenKey::from_request(&request).unwrap();
        let certificate = authority.sign(&Profile::client("a").in_group("b"), &proven).unwrap();
        let holder = Holder::from_der(&chain(&certificate)[0]).unwrap();
        assert_eq!((&*holder.user, holder.group.as_deref()), ("a", Some("b")));
        assert_eq!(holder.key, proven.fingerprint());
        assert!(ProvenKey::from_request(&certificate).is_err() && Holder::from_der(b"").is_none());
        assert!(public_key(&key).unwrap().starts_with("-----BEGIN PUBLIC KEY"));

        let expected = format!("{certificate}{}", key.0);
        assert_eq!(Credential { certificate, key }.bundle(), expected.as_bytes());
    }

    #[test]
    fn a_request_matches_only_the_profile_that_it_was_made_from() {
        let node = |name: &str, host: &str| {
            Profile::server(name, vec![host.to_owned()]).in_group("system:nodes")
        };
        let profile = node("system:node:a", "10.0.0.2");
        let key = new_key().unwrap();
        assert!(profile.matches(&profile.request(&key).unwrap()).unwrap());
        for other in [
            node("system:node:b", "10.0.0.2"),
            node("system:node:a", "10.0.0.3"),
            profile.clone().in_group("system:masters"),
        ] {
            assert!(!profile.matches(&other.request(&key).unwrap()).unwrap());
        }
        assert!(!profile.matches("junk").unwrap());
    }

    #[test]
    fn a_personal_certificate_is_accepted_only_where_its_own_issuer_is_listed() {
        let authority = Authority::generate("ca").unwrap();
        let [own, other] = ["own", "other"]
            .map(|id| authority.as_personal_issuer(&authority.personal_issuer(id, DAY).unwrap()));
        let certificate = own.issue(&Profile::client("a").with_uid("own")).unwrap().certificate;
        let accepted = [&own, &other, &authority].map(|root| is_accepted(root, &certificate, 0)[0]);
        assert_eq!(accepted, [true, false, false]);
        assert_ne!(crate::subject_of(own.certificate()), crate::subject_of(other.certificate()));
        for text in ["junk\n".to_owned(), own.certificate().repeat(2)] {
            assert_eq!(crate::subject_of(&text), None);
        }
    }
}
