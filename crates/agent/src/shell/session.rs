//! One program, run as root for an operator, with or without a terminal.

use std::{
    os::unix::process::ExitStatusExt,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use futures::TryStreamExt;
use nix::{
    sys::signal::{SigHandler, Signal, killpg, signal},
    unistd::Pid,
};
use pty_process::{OwnedWritePty, Size};
use stockman_api::shell::{Frame, ShellRequest};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    process::{Child, ChildStdin, Command},
    sync::mpsc,
    time::timeout,
};

use super::frames;
use crate::{
    error::{Error, Result},
    layout::Layout,
};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A program has this long to end after a hang-up, and its last output this long to be read.
const FAREWELL: Duration = Duration::from_secs(5);

type Output = Box<dyn AsyncRead + Send + Unpin>;

pub struct Session {
    child: Child,
    input: Input,
    output: Output,
    errors: Output,
}

enum Input {
    Terminal(OwnedWritePty),
    /// `None` once the input has ended.
    Pipe(Option<ChildStdin>),
}

impl Session {
    pub fn start(layout: &Layout, request: &ShellRequest) -> Result<Self> {
        let shell = if layout.path("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let (program, args) = request
            .command
            .split_first()
            .map_or((shell, &[][..]), |(program, args)| (program, args));
        let path = format!("{}:{SYSTEM_PATH}", layout.programs_dir().display());
        let variables = [("PATH", &*path), ("HOME", "/root")];
        let failed = |cause: &dyn std::fmt::Display| Error::CannotRun {
            program: program.to_owned(),
            cause: cause.to_string(),
        };
        let nothing = || Box::new(tokio::io::empty()) as Output;
        let session = if let Some(terminal) = &request.terminal {
            let (pty, pts) = pty_process::open().map_err(|error| failed(&error))?;
            pty.resize(Size::new(terminal.rows, terminal.columns))
                .map_err(|error| failed(&error))?;
            let command = pty_process::Command::new(program).args(args).env_clear().envs(variables);
            let command = command.env("TERM", &terminal.kind).current_dir("/").kill_on_drop(true);
            // SAFETY: The closure makes only system calls, and neither allocates nor takes a lock.
            #[allow(unsafe_code)]
            let command = unsafe { command.pre_exec(heed_signals) };
            let child = command.spawn(pts).map_err(|error| failed(&error))?;
            let (output, input) = pty.into_split();
            Self {
                child,
                input: Input::Terminal(input),
                output: Box::new(output),
                errors: nothing(),
            }
        } else {
            let mut command = Command::new(program);
            command
                .args(args)
                .env_clear()
                .envs(variables)
                .current_dir("/")
                .process_group(0)
                .kill_on_drop(true);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            // SAFETY: As above.
            #[allow(unsafe_code)]
            unsafe {
                command.pre_exec(heed_signals);
            }
            let mut child = command.spawn().map_err(|error| failed(&error))?;
            Self {
                input: Input::Pipe(child.stdin.take()),
                output: child.stdout.take().map_or_else(nothing, |pipe| Box::new(pipe)),
                errors: child.stderr.take().map_or_else(nothing, |pipe| Box::new(pipe)),
                child,
            }
        };
        // It has inherited the agent's protection, and the kernel would end pods to spare it.
        if let Some(pid) = session.child.id() {
            std::fs::write(layout.path(format!("/proc/{pid}/oom_score_adj")), "0").ok();
        }
        Ok(session)
    }

    /// Ends when the program does. If the connection ends first, the program is hung up on.
    pub async fn run(self, connection: impl AsyncRead + AsyncWrite) {
        let Self { mut child, input, output, errors } = self;
        let is_terminal = matches!(input, Input::Terminal(_));
        let (from_operator, to_operator) = tokio::io::split(connection);
        let (queue, queued) = mpsc::channel(frames::QUEUE);
        let running = async {
            let queue = queue;
            let status = {
                let mut copied = pin!(async {
                    tokio::join!(
                        frames::forward(output, Frame::Output, &queue),
                        frames::forward(errors, Frame::Errors, &queue)
                    )
                });
                tokio::select! {
                    // What a shell has left running in the background may keep its terminal open.
                    status = child.wait(), if is_terminal => {
                        timeout(FAREWELL, copied).await.ok();
                        status
                    }
                    _ = &mut copied => child.wait().await,
                }
            };
            queue.send(Frame::Exit(status.map_or(u8::MAX, exit_code))).await.ok();
        };
        let answering = async {
            tokio::try_join!(
                async {
                    running.await;
                    Ok(())
                },
                frames::send(to_operator, queued)
            )
        };
        {
            let mut listening = pin!(input.take_from(from_operator));
            tokio::select! {
                // The operator hangs up once it has the exit status. Closing first, with input
                // unread, could reset the connection and lose the end of the output.
                answered = answering => if answered.is_ok() {
                    timeout(12 * FAREWELL, listening).await.ok();
                },
                () = &mut listening => {}
            }
        }
        // A child that has been waited for has no id, so this never hits another's processes.
        if let Some(pid) = child.id().and_then(|pid| pid.try_into().ok()) {
            killpg(Pid::from_raw(pid), Signal::SIGHUP).ok();
            timeout(FAREWELL, child.wait()).await.ok();
        }
    }
}

impl Input {
    /// Returns when the connection ends. A program that takes no more input is no failure.
    async fn take_from(mut self, connection: impl AsyncRead + Unpin) {
        let mut frames = frames::receive(connection);
        while let Ok(Some(frame)) = frames.try_next().await {
            match (frame, &mut self) {
                (Frame::Input(bytes), Self::Terminal(pty)) => drop(pty.write_all(&bytes).await),
                (Frame::Input(bytes), Self::Pipe(Some(pipe))) => drop(pipe.write_all(&bytes).await),
                (Frame::InputEnded, Self::Pipe(pipe)) => *pipe = None,
                (Frame::Resize { rows, columns }, Self::Terminal(pty)) => {
                    drop(pty.resize(Size::new(rows, columns)))
                }
                _ => {}
            }
        }
    }
}

/// An agent that descends from `nohup`, or from a script's background job, passes on that these are
/// ignored. Neither Ctrl-C nor a hang-up would then end anything.
fn heed_signals() -> std::io::Result<()> {
    for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
        // SAFETY: The default action runs none of this program's code.
        #[allow(unsafe_code)]
        unsafe { signal(ignored, SigHandler::SigDfl) }?;
    }
    Ok(())
}

fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}

#[cfg(test)]
mod tests {
    use stockman_api::shell::Terminal;

    use super::*;

    /// Returns what the program wrote, and its exit status.
    async fn run(
        script: &str,
        terminal: Option<Terminal>,
        input: Vec<Frame>,
    ) -> (String, String, u8) {
        let request =
            ShellRequest { command: ["sh", "-c", script].map(String::from).into(), terminal };
        let (near, far) = tokio::io::duplex(1024);
        tokio::spawn(Session::start(&Layout::standard(), &request).unwrap().run(far));
        let (from_agent, to_agent) = tokio::io::split(near);
        let (queue, queued) = mpsc::channel(frames::QUEUE);
        tokio::spawn(frames::send(to_agent, queued));
        for frame in input {
            queue.send(frame).await.unwrap();
        }
        let (mut frames, mut output, mut errors) =
            (frames::receive(from_agent), Vec::new(), Vec::new());
        loop {
            match frames.try_next().await.unwrap().unwrap() {
                Frame::Output(bytes) => output.extend(bytes),
                Frame::Errors(bytes) => errors.extend(bytes),
                Frame::Exit(code) => {
                    return (
                        String::from_utf8(output).unwrap(),
                        String::from_utf8(errors).unwrap(),
                        code,
                    );
                }
                _ => {}
            }
        }
    }

    #[tokio::test]
    async fn a_command_reads_its_input_to_the_end_and_its_streams_and_status_stay_apart() {
        let input = vec![Frame::Input(b"hello".to_vec()), Frame::InputEnded];
        let found = run("cat; printf oops >&2; exit 3", None, input).await;
        assert_eq!(found, ("hello".to_owned(), "oops".to_owned(), 3));
        assert_eq!(run("kill -9 $$", None, Vec::new()).await.2, 137);
    }

    #[tokio::test]
    async fn a_terminal_follows_the_operators_size() {
        let terminal = Terminal { kind: "vt100".to_owned(), rows: 24, columns: 80 };
        let input = vec![Frame::Resize { rows: 50, columns: 132 }, Frame::Input(b"\n".to_vec())];
        let (output, _, code) =
            run("read line; stty size; echo $TERM", Some(terminal), input).await;
        assert_eq!((output.trim(), code), ("50 132\r\nvt100", 0));
    }
}
