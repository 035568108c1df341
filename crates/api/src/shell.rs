//! What passes between `stockman shell` and an agent. The manager only joins their connections.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The name under which both sides upgrade their HTTP connection to the manager.
pub const PROTOCOL: &str = "stockman-shell";
/// Each side sends something this often, so that a connection whose other end has gone fails.
pub const PING_EVERY: Duration = Duration::from_secs(20);
/// The most bytes of input or output in one frame.
pub const CHUNK: usize = 32 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShellRequest {
    /// A program and its arguments. Empty for a shell.
    pub command: Vec<String>,
    pub terminal: Option<Terminal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terminal {
    /// As in `TERM`.
    pub kind: String,
    pub rows: u16,
    pub columns: u16,
}

/// Each is sent after its length, as four bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Input(Vec<u8>),
    InputEnded,
    Resize {
        rows: u16,
        columns: u16,
    },
    Output(Vec<u8>),
    Errors(Vec<u8>),
    /// With the status that a shell would give.
    Exit(u8),
    Ping,
}

impl Frame {
    pub fn encode(&self) -> Vec<u8> {
        let tagged = |tag: u8, content: &[u8]| [&[tag], content].concat();
        match self {
            Self::Input(bytes) => tagged(0, bytes),
            Self::Output(bytes) => tagged(1, bytes),
            Self::Errors(bytes) => tagged(2, bytes),
            Self::InputEnded => vec![3],
            Self::Resize { rows, columns } => {
                tagged(4, [rows.to_be_bytes(), columns.to_be_bytes()].as_flattened())
            }
            Self::Exit(status) => vec![5, *status],
            Self::Ping => vec![6],
        }
    }

    /// One of a later release's reads as a ping, which asks for nothing.
    pub fn decode(bytes: &[u8]) -> Self {
        match bytes {
            [0, rest @ ..] => Self::Input(rest.to_vec()),
            [1, rest @ ..] => Self::Output(rest.to_vec()),
            [2, rest @ ..] => Self::Errors(rest.to_vec()),
            [3] => Self::InputEnded,
            &[4, rows_high, rows_low, columns_high, columns_low] => Self::Resize {
                rows: u16::from_be_bytes([rows_high, rows_low]),
                columns: u16::from_be_bytes([columns_high, columns_low]),
            },
            [5, status] => Self::Exit(*status),
            _ => Self::Ping,
        }
    }
}
