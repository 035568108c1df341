//! Runs a script's lines in order, and writes its transcript.

use super::{
    commands::{self, Command},
    expect,
    story::{Result, Story, ensure},
};

#[derive(Debug, thiserror::Error)]
#[error("{line}: {message}\n\nThe transcript so far:\n\n{transcript}")]
pub struct Failure {
    pub line: usize,
    pub message: String,
    transcript: String,
}

/// Returns the transcript, unless a line is wrong, an expectation fails or an invariant breaks.
pub fn play(script: &str) -> std::result::Result<String, Failure> {
    play_on(Story::new(0), script)
}

pub(super) fn play_on(story: Story, script: &str) -> std::result::Result<String, Failure> {
    let mut player = Player { story, transcript: String::new(), latest: None };
    for (line, statement) in statements(script) {
        if let Err(mistake) = player.run(&statement) {
            return Err(Failure { line, message: mistake.0, transcript: player.transcript });
        }
    }
    Ok(player.transcript)
}

/// Plays a script that a Rust test has put together.
#[track_caller]
pub fn assert_passes(script: &str) {
    let unindented: Vec<&str> = script.lines().map(str::trim_start).collect();
    if let Err(failure) = play(&unindented.join("\n")) {
        panic!("line {failure}");
    }
}

/// Joins each indented line to the statement above it, and numbers statements by their first line.
fn statements(script: &str) -> Vec<(usize, String)> {
    let mut statements: Vec<(usize, String)> = Vec::new();
    for (index, line) in script.lines().map(str::trim_end).enumerate() {
        match statements.last_mut() {
            // Joined to a comment, a command would be passed over in silence.
            Some((_, above)) if line.starts_with(' ') && !above.starts_with('#') => {
                above.extend(["\n", line]);
            }
            _ => statements.push((index + 1, line.to_owned())),
        }
    }
    statements
}

struct Player {
    story: Story,
    transcript: String,
    /// What the command above printed, if it is one that prints.
    latest: Option<Vec<String>>,
}

impl Player {
    fn run(&mut self, statement: &str) -> Result {
        let statement = statement.trim_start();
        if statement.is_empty() || statement.starts_with('#') {
            self.transcript.extend([statement, "\n"]);
            return Ok(());
        }
        if let Some(expectation) = statement.strip_prefix("expect ") {
            let lines = self.latest.as_ref();
            return expect::check(expectation, lines.ok_or("the command above prints nothing")?);
        }
        self.transcript.extend(["> ", statement, "\n"]);
        let (command, arguments) = commands::find(statement)?;
        self.latest = None;
        let result = match command {
            Command::Does(action) => action(&mut self.story, &arguments),
            Command::Prints(action) => {
                let result = action(&mut self.story, &arguments);
                self.print();
                result
            }
        };
        if let Some(violation) = self.story.simulation.violation() {
            return Err(
                format!("invariant {} broke: {}", violation.invariant, violation.what).into()
            );
        }
        result?;
        ensure(self.story.output.is_empty(), || "declare this command with `Prints`".to_owned())
    }

    fn print(&mut self) {
        let lines = std::mem::take(&mut self.story.output);
        if lines.is_empty() {
            self.transcript.push_str("  (nothing)\n");
        }
        for line in &lines {
            self.transcript.extend(["  ", line, "\n"]);
        }
        self.latest = Some(lines);
    }
}
