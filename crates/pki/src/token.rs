//! Enrolment tokens. Each is a signature over one Machine and an expiry, so none is stored.

use ring::hmac;
use stockman_api::{MachineId, agent::Sensitive};

use crate::ManagerCredentials;

impl ManagerCredentials {
    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.token_key.0.as_bytes())
    }

    /// `expiry` and `now` are in Unix seconds.
    pub fn token(&self, machine: &MachineId, expiry: i64) -> Sensitive {
        let tag = hmac::sign(&self.key(), claim(machine, expiry).as_bytes());
        Sensitive(format!("{expiry}.{}", hex::encode(tag)))
    }

    pub fn accepts(&self, token: &Sensitive, machine: &MachineId, now: i64) -> bool {
        let Some((expiry, tag)) = token.0.split_once('.') else { return false };
        let (Ok(expiry), Ok(tag)) = (expiry.parse(), hex::decode(tag)) else { return false };
        now <= expiry && hmac::verify(&self.key(), claim(machine, expiry).as_bytes(), &tag).is_ok()
    }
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
}
