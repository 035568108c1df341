//! libvirt's remote protocol: one call at a time, and the streams that some calls open.

use std::{io, time::Duration};

use bytes::Bytes;
use stockman_api::{Fault, FaultKind};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::xdr::{Arguments, Reply};
use crate::{Result, cloud::http::quote};

const PROGRAM: u32 = 0x2000_8086;
const VERSION: u32 = 1;
/// The length itself, the program, its version, the procedure, the kind, the serial and the status.
const HEADER_BYTES: usize = 28;
/// libvirt's own limits on a message, and on the data in one message of a stream.
const LARGEST_MESSAGE: usize = 32 << 20;
const LARGEST_CHUNK: usize = 256_000;
/// Stopping a domain whose disk is stuck takes libvirt up to a minute.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);

/// The kinds of message that a client sends.
const CALL: u32 = 0;
const STREAM: u32 = 3;
/// A message's status.
const OK: u32 = 0;
const FAILED: u32 = 1;
const MORE: u32 = 2;

/// libvirt's numbers for "no such domain, network, pool, volume, interface and filter".
const ABSENT: [u32; 6] = [42, 43, 49, 50, 57, 62];
/// Its numbers for a failed login, a refused call and a login that polkit cannot ask for.
const REFUSED: [u32; 3] = [45, 88, 94];

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

pub struct Connection {
    stream: Box<dyn Stream>,
    /// Whatever has to live for as long as the stream, such as an SSH session.
    _carrier: Box<dyn Send + Sync>,
    /// Of the last call, which its stream shares.
    serial: u32,
    procedure: u32,
}

/// An error of libvirt's own, as opposed to a broken connection.
struct Refusal {
    code: u32,
    message: String,
}

impl From<Refusal> for Fault {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let (kind, fix) = match message.as_str() {
            _ if REFUSED.contains(&code) => {
                (FaultKind::Denied, "; add the user to the group libvirt")
            }
            // These come with the general numbers for a failed system call, so only their words tell.
            said if said.contains("No space left on device") => {
                (FaultKind::ZoneFull, "; free some space in the storage pool")
            }
            said if said.contains("Cannot allocate memory") => {
                (FaultKind::ZoneFull, "; free some memory on the host")
            }
            said if said.contains("Cannot get interface") => {
                (FaultKind::ZoneFull, "; make that bridge, or correct the subnet's id")
            }
            _ => (FaultKind::Transient, ""),
        };
        Fault::new(kind, format!("libvirt: {}{fix}", quote(&message)))
    }
}

pub fn garbled() -> Fault {
    Fault::transient("the reply is not libvirt's")
}

pub async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> Result<T> {
    let done = timeout(ANSWER_TIMEOUT, work).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    done.map_err(|error| Fault::transient(format!("libvirt does not answer: {error}")))
}

impl Connection {
    pub fn new(stream: impl Stream + 'static, carrier: impl Send + Sync + 'static) -> Self {
        Self { stream: Box::new(stream), _carrier: Box::new(carrier), serial: 0, procedure: 0 }
    }

    async fn send(&mut self, kind: u32, status: u32, body: &[u8]) -> Result<()> {
        let length = (HEADER_BYTES + body.len()) as u32;
        let header = [length, PROGRAM, VERSION, self.procedure, kind, self.serial, status];
        let mut message = header.into_iter().fold(Arguments::default(), Arguments::word).0;
        message.extend(body);
        in_time(self.stream.write_all(&message)).await?;
        in_time(self.stream.flush()).await
    }

    /// The next message that belongs to the last call.
    async fn receive(&mut self) -> Result<std::result::Result<Bytes, Refusal>> {
        loop {
            let length = in_time(self.stream.read_u32()).await? as usize;
            if !(HEADER_BYTES..=LARGEST_MESSAGE).contains(&length) {
                return Err(garbled());
            }
            let mut message = vec![0; length - 4];
            in_time(self.stream.read_exact(&mut message)).await?;
            let mut message = Reply(message.into());
            let [program, _, _, _, serial, status] = [(); 6].map(|()| message.word());
            if (program, serial) != (Some(PROGRAM), Some(self.serial)) {
                continue;
            }
            if status != Some(FAILED) {
                return Ok(Ok(message.0));
            }
            // After the number come the part of libvirt that failed, and whether there is a text.
            let [code, _, _] = [(); 3].map(|()| message.word());
            let message = message.text().unwrap_or_default();
            return Ok(Err(Refusal { code: code.ok_or_else(garbled)?, message }));
        }
    }

    async fn exchange(
        &mut self,
        procedure: u32,
        arguments: Arguments,
    ) -> Result<std::result::Result<Bytes, Refusal>> {
        (self.serial, self.procedure) = (self.serial + 1, procedure);
        self.send(CALL, OK, &arguments.0).await?;
        self.receive().await
    }

    pub async fn call(&mut self, procedure: u32, arguments: Arguments) -> Result<Reply> {
        Ok(Reply(self.exchange(procedure, arguments).await??))
    }

    /// `None` only if libvirt says that there is no such thing.
    pub async fn find(&mut self, procedure: u32, arguments: Arguments) -> Result<Option<Reply>> {
        match self.exchange(procedure, arguments).await? {
            Err(refusal) if ABSENT.contains(&refusal.code) => Ok(None),
            answer => Ok(Some(Reply(answer?))),
        }
    }

    /// Writes to the stream that the last call opened.
    pub async fn write(&mut self, data: &[u8]) -> Result<()> {
        for chunk in data.chunks(LARGEST_CHUNK) {
            self.send(STREAM, MORE, chunk).await?;
        }
        Ok(())
    }

    /// Reads all of the stream that the last call opened, which was asked for `length` bytes.
    pub async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        while data.len() <= length {
            let chunk = self.receive().await??;
            if chunk.is_empty() {
                return self.finish().await.map(|()| data);
            }
            data.extend(chunk);
        }
        Err(garbled())
    }

    /// Ends the stream, and learns whether all of it was written.
    pub async fn finish(&mut self) -> Result<()> {
        self.send(STREAM, OK, &[]).await?;
        Ok(self.receive().await?.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a look-up makes of a daemon that sends these bytes, and then hangs up.
    async fn look_up(sent: Vec<u8>) -> std::result::Result<bool, FaultKind> {
        let stream = tokio::io::join(io::Cursor::new(sent), tokio::io::sink());
        let found = Connection::new(stream, ()).find(24, Arguments::default()).await;
        found.map(|found| found.is_some()).map_err(|fault| fault.kind)
    }

    fn message(serial: u32, status: u32, body: Arguments) -> Vec<u8> {
        let header = [28 + body.0.len() as u32, PROGRAM, VERSION, 24, 1, serial, status];
        [header.into_iter().fold(Arguments::default(), Arguments::word).0, body.0].concat()
    }

    #[tokio::test]
    async fn only_libvirts_own_word_makes_a_thing_absent() {
        let error = |serial, code, said| {
            message(serial, FAILED, Arguments::default().word(code).word(0).some_text(said))
        };
        assert_eq!(look_up(error(1, 42, "Domain not found")).await, Ok(false));
        assert_eq!(
            look_up([error(0, 42, ""), message(1, OK, Arguments::default())].concat()).await,
            Ok(true)
        );
        assert_eq!(look_up(error(1, 1, "not found")).await, Err(FaultKind::Transient));
        assert_eq!(look_up(error(1, 88, "access denied")).await, Err(FaultKind::Denied));
        assert_eq!(
            look_up(error(1, 38, "write: No space left on device")).await,
            Err(FaultKind::ZoneFull)
        );
        for sent in [&b""[..], b"SSH-2.0-OpenSSH", b"\0\0\0\0", &error(1, 42, "")[..30]] {
            assert_eq!(look_up(sent.to_vec()).await, Err(FaultKind::Transient));
        }
    }
}
