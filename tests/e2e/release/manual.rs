//! The manual's first commands, as they are written. `cargo xtask fresh` runs those that call Cargo.

use super::*;

fn follow(page: &str) {
    let (host, text) = (Host::new(), std::fs::read_to_string(repository().join(page)).unwrap());
    host.run(r#"cp -r "$REPO/examples" ."#);
    let lines = text.lines().filter_map(|line| line.strip_prefix("$ "));
    let commands: Vec<&str> = lines.filter(|command| !command.starts_with("cargo ")).collect();
    assert!(commands.len() > 5, "{page} has lost its commands");
    for command in commands {
        let output = host.attempt(&format!("exec <<< yes\n{command}"));
        let expected = if command.starts_with("stockman plan") { 3 } else { 0 };
        assert_eq!(
            output.status.code(),
            Some(expected),
            "{command}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    assert!(!host.home().join("home.json").exists(), "{page} does not end by cleaning up");
}

#[test]
#[ignore = "slow"]
fn the_readme_works() {
    follow("README.md");
}

#[test]
#[ignore = "slow"]
fn the_quick_start_works() {
    follow("docs/quick-start.md");
}
