//! `shell`.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rustix::termios::{self, OptionalActions, Termios};
use stockman_agent::shell_frames as frames;
use stockman_api::{
    Kind,
    shell::{Frame, PING_EVERY, PROTOCOL, ShellRequest, Terminal},
};
use stockman_server::shell::SHELLS;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::{
    cli::Shell,
    session::{Location, Session},
    target,
};

const LOST: &str = "the connection to the machine has ended";

/// Exits with the status of the program on the machine.
pub async fn shell(location: &Location, args: Shell) -> Result<ExitCode> {
    let is_interactive = io::stdin().is_terminal();
    ensure!(is_interactive || !args.tty, "--tty needs a terminal as the input");
    let has_terminal = is_interactive && (args.tty || args.command.is_empty());
    let session = Session::open(location).await?;
    let name = args.machine.strip_prefix("machine/").unwrap_or(&args.machine);
    let key = target::find(&session, Kind::Machine, name, args.namespace.name.as_deref()).await?;
    let terminal = has_terminal.then(|| {
        let (rows, columns) = size();
        Terminal {
            kind: std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned()),
            rows,
            columns,
        }
    });
    let path = format!("{SHELLS}/{}/{}", target::namespace_of(&key)?, key.name);
    let request = ShellRequest { command: args.command, terminal };
    let connection = session.operator().await?.upgrade(&path, PROTOCOL, &request).await?;

    let _raw = has_terminal.then(RawMode::enter).transpose()?;
    let (from_machine, to_machine) = tokio::io::split(connection);
    let (queue, queued) = mpsc::channel(frames::QUEUE);
    let typing = async {
        frames::forward(tokio::io::stdin(), Frame::Input, &queue).await;
        queue.send(Frame::InputEnded).await.ok();
    };
    let mut resizes = signal(SignalKind::window_change())?;
    let resizing = async {
        while has_terminal && resizes.recv().await.is_some() {
            let (rows, columns) = size();
            queue.send(Frame::Resize { rows, columns }).await.ok();
        }
    };
    // A failure to send says less than what is still to be received.
    let sending = async {
        tokio::join!(typing, resizing, frames::send(to_machine, queued)).2.ok();
        std::future::pending().await
    };
    tokio::select! {
        status = show(from_machine) => status.map(ExitCode::from),
        never = sending => never,
    }
}

/// Copies the program's output, and returns its exit status.
async fn show(connection: impl AsyncRead + Unpin) -> Result<u8> {
    let mut frames = frames::receive(connection);
    loop {
        let next = tokio::time::timeout(3 * PING_EVERY, frames.try_next()).await;
        match next.ok().and_then(Result::ok).flatten().context(LOST)? {
            Frame::Output(bytes) => write(tokio::io::stdout(), &bytes).await?,
            Frame::Errors(bytes) => write(tokio::io::stderr(), &bytes).await?,
            Frame::Exit(status) => return Ok(status),
            _ => {}
        }
    }
}

async fn write(mut stream: impl AsyncWrite + Unpin, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

fn size() -> (u16, u16) {
    termios::tcgetwinsize(io::stdin()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

/// While it lives, every key goes to the machine, Ctrl-C too.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}
