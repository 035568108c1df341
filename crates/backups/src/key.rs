//! The one key that opens all of a store's backups: an age identity.

use age::{pq::Identity, secrecy::ExposeSecret};
use anyhow::{Context, Result};
use stockman_api::agent::Sensitive;

#[derive(Clone)]
pub struct Key(pub(crate) Identity);

impl Key {
    pub fn generate() -> Self {
        Self(Identity::generate())
    }

    /// From an identity file, which may hold comments too.
    pub fn parse(text: &str) -> Result<Self> {
        let mut words = text.split(|c: char| c.is_whitespace() || c == '\u{feff}');
        let found = words.find_map(|word| word.parse().ok());
        found.map(Self).context("it holds no key; use what `stockman backup key` printed")
    }

    pub fn text(&self) -> Sensitive {
        Sensitive(self.0.to_string().expose_secret().to_owned())
    }
}
