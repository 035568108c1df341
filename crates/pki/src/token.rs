//! Enrolment tokens. Each is a signature over one Machine and an expiry, so none is stored.

use ring::hmac;
use stockman_api::{
    MachineId,
    agent::{Sensitive, TOKEN_LIFETIME},
};

use crate::ManagerCredentials;

impl ManagerCredentials {
    /// `expiry` and `now` are in Unix seconds.
    pub fn token(&self, machine: &MachineId, expiry: i64) -> Sensitive {
        let tag = hmac::sign(&mac_key(&self.token_key), claim(machine, expiry).as_bytes());
        Sensitive(format!("{expiry}.{}", hex::encode(tag)))
    }

    pub fn accepts(&self, token: &Sensitive, machine: &MachineId, now: i64) -> bool {
        let Some((expiry, tag)) = token.0.split_once('.') else { return false };
        let (Ok(expiry), Ok(tag)) = (expiry.parse(), hex::decode(tag)) else { return false };
        let predates_rotation = expiry <= self.rotated + TOKEN_LIFETIME.as_secs().cast_signed();
        let previous = self.previous_token_key.as_ref().filter(|_| predates_rotation);
        let has_signed =
            |key| hmac::verify(&mac_key(key), claim(machine, expiry).as_bytes(), &tag).is_ok();
        now <= expiry && [&self.token_key].into_iter().chain(previous).any(has_signed)
    }
}

fn mac_key(secret: &Sensitive) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.0.as_bytes())
}

fn claim(machine: &MachineId, expiry: i64) -> String {
    format!("enrol/{machine}/{}/{expiry}", machine.uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_serves_one_machine_of_one_manager_until_it_expires() {
        let manager = ManagerCredentials::generate().unwrap();
        let machine = MachineId { namespace: "demo".into(), name: "w".into(), uid: "1".into() };
        let token = manager.token(&machine, 100);
        assert!(manager.accepts(&token, &machine, 100));
        assert!(!manager.accepts(&token, &machine, 101));
        assert!(!manager.accepts(&token, &MachineId { uid: "2".into(), ..machine.clone() }, 100));
        assert!(!manager.accepts(&Sensitive(token.0.replacen("100", "999", 1)), &machine, 101));
        assert!(!ManagerCredentials::generate().unwrap().accepts(&token, &machine, 100));
    }

    #[test]
    fn a_token_on_its_way_outlives_a_rotation_and_not_a_leak() {
        let old = ManagerCredentials::generate().unwrap();
        let machine = MachineId { namespace: "demo".into(), name: "w".into(), uid: "1".into() };
        let [rotated, leaked] =
            [false, true].map(|has_leaked| old.rotate(2, 0, has_leaked).unwrap());
        assert!(rotated.accepts(&old.token(&machine, 900), &machine, 1));
        assert!(!rotated.accepts(&old.token(&machine, 901), &machine, 1));
        assert!(!leaked.accepts(&old.token(&machine, 900), &machine, 1));
    }
}
