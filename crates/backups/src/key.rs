//! The age identities that open a store's backups. The first encrypts the new ones.

use age::{pq::Identity, secrecy::ExposeSecret};
use stockman_api::agent::Sensitive;

use crate::{Error, Result};

#[derive(Clone)]
pub struct Key {
    pub(crate) newest: Identity,
    earlier: Vec<Identity>,
}

impl Key {
    pub fn generate() -> Self {
        Self { newest: Identity::generate(), earlier: Vec::new() }
    }

    /// It still opens every earlier backup, and no earlier key opens its own.
    pub fn successor(&self) -> Self {
        Self { newest: Identity::generate(), earlier: self.identities().cloned().collect() }
    }

    /// It encrypts as this one does, and opens all that `other` opens too.
    pub fn including(&self, other: &Self) -> Self {
        let recipient = |identity: &Identity| identity.to_public().to_string();
        let known: Vec<String> = self.identities().map(recipient).collect();
        let added = other.identities().filter(|identity| !known.contains(&recipient(identity)));
        let earlier = self.earlier.iter().chain(added).cloned().collect();
        Self { newest: self.newest.clone(), earlier }
    }

    /// Reads an identity file, which may hold comments too.
    pub fn parse(text: &str) -> Result<Self> {
        let words = text.split(|c: char| c.is_whitespace() || c == '\u{feff}');
        let mut found = words.filter_map(|word| word.parse().ok());
        Ok(Self { newest: found.next().ok_or(Error::NoKey)?, earlier: found.collect() })
    }

    pub fn text(&self) -> Sensitive {
        let line = |identity: &Identity| identity.to_string().expose_secret().to_owned();
        Sensitive(self.identities().map(line).collect::<Vec<_>>().join("\n"))
    }

    pub(crate) fn identities(&self) -> impl Iterator<Item = &Identity> {
        [&self.newest].into_iter().chain(&self.earlier)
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
