//! The manual's guides, as they are written. `cargo xtask fresh` runs the commands that call Cargo.

use regex::Regex;

use crate::harness::*;

struct Step {
    command: String,
    /// What the page shows it to print. It may print more.
    output: Vec<String>,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in page.split("```console\n").skip(1) {
        let mut lines = block.split("\n```").next().unwrap().lines();
        while let Some(line) = lines.next() {
            let Some(command) = line.strip_prefix("$ ") else {
                steps.last_mut().unwrap().output.push(line.to_owned());
                continue;
            };
            let mut command = command.to_owned();
            if command.contains("<<EOF") {
                command.extend(
                    lines.by_ref().take_while(|own| *own != "EOF").map(|own| format!("\n{own}")),
                );
                command += "\nEOF";
            }
            steps.push(Step { command, output: Vec::new() });
        }
    }
    steps
}

/// Without what differs from run to run: machines' names, ids, times, ages and addresses.
fn steady(line: &str) -> String {
    let varying = concat!(
        r"\b(workers|batch|master)(-[a-z0-9]+)+|\b[0-9a-f]{8,}\b|[0-9]{4}-?[0-9]{2}-?[0-9]{2}T[0-9:.]+Z|",
        r"\b([0-9]+[smh])+\b|([0-9]+\.){3}[0-9]+(:[0-9]+)?|zone [a-c]\b",
    );
    words(&Regex::new(varying).unwrap().replace_all(line, "*")).join(" ")
}

fn follow(page: &str) {
    let (host, text) = (Host::new(), std::fs::read_to_string(repository().join(page)).unwrap());
    host.run(r#"cp -r "$REPO/examples" .; git config --global user.name a; git config --global user.email a@example.com"#);
    let mut steps = steps(&text);
    steps.retain(|step| !step.command.starts_with("cargo "));
    assert!(steps.len() > 5, "{page} has lost its commands");
    let mut differences = String::new();
    for Step { command, output } in steps {
        let ran = host.attempt(&format!("exec <<< yes 2>&1\n{command}"));
        let printed = String::from_utf8_lossy(&ran.stdout);
        let expected = match ran.status.code() {
            _ if output.iter().any(|line| line.to_lowercase().starts_with("error")) => 1,
            Some(3) if command.starts_with("stockman plan") => 3,
            _ => 0,
        };
        assert_eq!(ran.status.code(), Some(expected), "{differences}{command}:\n{printed}");
        let mut rest = printed.lines().map(steady);
        if let Some(missing) = output.iter().find(|line| !rest.any(|own| own == steady(line))) {
            differences += &format!("$ {command}\nlacks: {missing}\n{printed}\n");
        }
    }
    assert!(differences.is_empty(), "{page}:\n{differences}");
    assert!(!host.home().join("home.json").exists(), "{page} does not end by cleaning up");
}

macro_rules! guides {
    ($($test:ident: $page:literal,)*) => {
        $(#[test]
        fn $test() {
            follow($page);
        })*

        #[test]
        fn no_guide_is_left_out() {
            for file in repository().join("docs/guides").read_dir().unwrap() {
                let page = format!("docs/guides/{}", file.unwrap().file_name().display());
                assert!([$($page),*].contains(&page.as_str()), "no test follows {page}");
            }
        }
    };
}

guides! {
    the_readme_works: "README.md",
    the_quick_start_works: "docs/quick-start.md",
    a_fleet_runs_from_git: "docs/guides/fleet-from-git.md",
    what_is_wrong_is_found: "docs/guides/finding-what-is-wrong.md",
    a_cluster_is_changed: "docs/guides/changing-a-cluster.md",
    a_mistake_is_undone: "docs/guides/undoing-a-mistake.md",
    access_is_given_and_ended: "docs/guides/giving-access.md",
}
