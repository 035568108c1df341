//! The one key that opens all of a store's backups: an age identity.

use age::{pq::Identity, secrecy::ExposeSecret};
use stockman_api::agent::Sensitive;

use crate::{Error, Result};

#[derive(Clone)]
pub struct Key(pub(crate) Identity);

impl Key {
    pub fn generate() -> Self {
        Self(Identity::generate())
    }

    /// Reads an identity file, which may hold comments too.
    pub fn parse(text: &str) -> Result<Self> {
        let mut words = text.split(|c: char| c.is_whitespace() || c == '\u{feff}');
        let found = words.find_map(|word| word.parse().ok());
        found.map(Self).ok_or(Error::NoKey)
    }

    pub fn text(&self) -> Sensitive {
        Sensitive(self.0.to_string().expose_secret().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_however_its_file_was_saved() {
        let key = Key::generate().text();
        let text = &key.0;
        for saved in [format!("\u{feff}{text}\r\n"), format!("# kept in the safe\n\n  {text}")] {
            assert_eq!(Key::parse(&saved).unwrap().text(), key);
        }
        let refusal = Key::parse(&text[..text.len() - 1]).err().unwrap().to_string();
        assert!(refusal.contains("holds no key") && !refusal.contains(&text[20..40]));
    }
}
