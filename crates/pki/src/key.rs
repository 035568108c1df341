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
