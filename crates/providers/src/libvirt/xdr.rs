//! The few types of RFC 4506 that libvirt's calls need.

use bytes::{Buf, Bytes};

#[derive(Default)]
pub struct Arguments(pub Vec<u8>);

impl Arguments {
    pub fn word(mut self, value: u32) -> Self {
        self.0.extend(value.to_be_bytes());
        self
    }

    pub fn long(mut self, value: u64) -> Self {
        self.0.extend(value.to_be_bytes());
        self
    }

    pub fn uuid(mut self, value: &uuid::Uuid) -> Self {
        self.0.extend(value.as_bytes());
        self
    }

    pub fn text(self, value: &str) -> Self {
        let mut this = self.word(value.len() as u32);
        this.0.extend(value.as_bytes());
        this.0.resize(this.0.len().next_multiple_of(4), 0);
        this
    }

    /// For a text that may be absent, and is there.
    pub fn some_text(self, value: &str) -> Self {
        self.word(1).text(value)
    }
}

/// Each read gives `None` if the reply ends early.
pub struct Reply(pub Bytes);

impl Reply {
    pub fn word(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    pub fn long(&mut self) -> Option<u64> {
        self.0.try_get_u64().ok()
    }

    pub fn uuid(&mut self) -> Option<uuid::Uuid> {
        self.0.try_get_u128().ok().map(uuid::Uuid::from_u128)
    }

    pub fn text(&mut self) -> Option<String> {
        let length = self.word()? as usize;
        let padded = length.next_multiple_of(4);
        let bytes = (padded <= self.0.len()).then(|| self.0.split_to(padded))?;
        Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.word()?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_padded_and_a_reply_that_ends_early_gives_nothing() {
        let written = Arguments::default().word(2).text("abcde").text("").0;
        assert_eq!(written, b"\0\0\0\x02\0\0\0\x05abcde\0\0\0\0\0\0\0");
        let read = |bytes: &[u8]| Reply(bytes.to_vec().into()).list(Reply::text);
        assert_eq!(read(&written).unwrap(), ["abcde", ""]);
        assert!((0..written.len()).all(|length| read(&written[..length]).is_none()));
        assert_eq!(read(&[0xff; 8]), None);
    }
}
