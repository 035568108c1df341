//! Private keys, and what can be read from a certificate.

use base64::prelude::*;
use rcgen::{CertificateSigningRequestParams, KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use ring::rand::{SystemRandom, generate};
use stockman_api::{Digest, agent::Sensitive};
use time::OffsetDateTime;
use x509_parser::{parse_x509_certificate, pem::parse_x509_pem};

use crate::{Error, Result};

/// A handshake with P-384 keys takes many times the work, and a manager has thousands of agents.
pub fn new_key() -> Result<Sensitive> {
    Ok(Sensitive(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?.serialize_pem()))
}

pub fn public_key(key: &Sensitive) -> Result<String> {
    Ok(KeyPair::from_pem(&key.0)?.public_key_pem())
}

/// Whether that key's id is in the header of a service account's token. The signature is not checked.
pub fn names_key(token: &str, key: &Sensitive) -> Result<bool> {
    let public = KeyPair::from_pem(&key.0)?.subject_public_key_info();
    let id = BASE64_URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, &public));
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap_or_default());
    let header: Option<serde_json::Value> =
        header.ok().and_then(|header| serde_json::from_slice(&header).ok());
    Ok(header.is_some_and(|header| header["kid"] == id))
}

/// The PEM blocks of a bundle.
pub fn certificates_in(bundle: &str) -> impl Iterator<Item = &str> {
    bundle.split_inclusive("-----END CERTIFICATE-----\n")
}

/// A certificate's subject, as a TLS server names an issuer that it trusts. Returns `None` unless
/// the text is one certificate and nothing else.
pub fn subject_of(certificate: &str) -> Option<Vec<u8>> {
    let (rest, pem) = parse_x509_pem(certificate.as_bytes()).ok()?;
    let is_alone = rest.is_empty() && certificate.ends_with('\n') && pem.label == "CERTIFICATE";
    Some(pem.parse_x509().ok()?.subject().as_raw().to_vec()).filter(|_| is_alone)
}

/// A certificate's common name. A personal issuer has its credential's id there.
pub fn name_of(certificate: &str) -> Option<String> {
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).ok()?;
    Some(Holder::from_der(&pem.contents)?.user)
}

/// 32 random bytes, in base64.
pub fn new_secret() -> Result<Sensitive> {
    let bytes: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| Error::Random)?.expose();
    Ok(Sensitive(BASE64_STANDARD.encode(bytes)))
}

/// A public key whose holder has signed a request with it.
pub struct ProvenKey(pub(crate) rcgen::PublicKey);

impl ProvenKey {
    pub fn from_request(request: &str) -> Result<Self> {
        Ok(Self(CertificateSigningRequestParams::from_pem(request)?.public_key))
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.0.der_bytes())
    }
}

/// The holder of a certificate that TLS has verified.
#[derive(Clone, Debug)]
pub struct Holder {
    pub user: String,
    pub group: Option<String>,
    pub key: Digest,
}

impl Holder {
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::from_der(&parse_x509_pem(pem).ok()?.1.contents)
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let subject = certificate.subject();
        Some(Self {
            user: subject.iter_common_name().next()?.as_str().ok()?.to_owned(),
            group: subject
                .iter_organization()
                .find_map(|name| name.as_str().ok())
                .map(str::to_owned),
            key: Digest::of(&certificate.public_key().subject_public_key.data),
        })
    }
}

/// The common name of whoever claims to have signed a certificate.
pub fn issuer_name(der: &[u8]) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    Some(certificate.issuer().iter_common_name().next()?.as_str().ok()?.to_owned())
}

fn validity(certificate: &str) -> Result<(OffsetDateTime, OffsetDateTime)> {
    let (_, pem) =
        parse_x509_pem(certificate.as_bytes()).map_err(|error| Error::Certificate(error.into()))?;
    let validity =
        pem.parse_x509().map_err(|error| Error::Certificate(error.into()))?.validity().clone();
    Ok((validity.not_before.to_datetime(), validity.not_after.to_datetime()))
}

pub fn is_due_for_renewal(certificate: &str) -> Result<bool> {
    Ok(OffsetDateTime::now_utc() > renewal_time(certificate)?)
}

/// A certificate is renewed between half and two thirds of its life. The moment differs for each,
/// so that machines which were made together do not restart their components together.
fn renewal_time(certificate: &str) -> Result<OffsetDateTime> {
    let (start, end) = validity(certificate)?;
    let fraction = f64::from(certificate.bytes().fold(0, u8::wrapping_add)) / 256.0;
    Ok(start + (end - start) * (0.5 + fraction / 6.0))
}

pub fn time_left(certificate: &str) -> Result<std::time::Duration> {
    Ok((validity(certificate)?.1 - OffsetDateTime::now_utc()).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewals_are_spread_between_half_and_two_thirds_of_a_life() {
        let share = |_| {
            let certificate = crate::Authority::generate("any").unwrap().credential.certificate;
            let (start, end) = validity(&certificate).unwrap();
            (renewal_time(&certificate).unwrap() - start) / (end - start)
        };
        let shares: Vec<f64> = (0..100).map(share).collect();
        assert!(shares.iter().all(|share| (0.499..0.667).contains(share)), "{shares:?}");
        assert!(
            shares.iter().any(|share| *share < 0.56) && shares.iter().any(|share| *share > 0.6)
        );
    }
}
