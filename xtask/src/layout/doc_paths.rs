//! The guides for contributors lead through the code by file name, so a file that moves must not
//! leave them behind.

use std::{fs, path::Path};

const GUIDES: [&str; 2] = ["docs/architecture.md", "CONTRIBUTING.md"];
const SOURCE_FOLDERS: [&str; 8] =
    [".ci/", "bench/", "crates/", "deploy/", "docs/", "examples/", "tests/", "xtask/"];

/// Returns the paths that the text names, from the repository's root. Any Rust file counts, so one
/// that is named without its folders is reported as missing instead of going unchecked.
fn source_paths(text: &str) -> Vec<&str> {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && !"_-./".contains(letter);
    let mut paths = Vec::new();
    for word in text.split(is_separator) {
        // A link from docs/ begins by going up, and a sentence may end with a path.
        let path = word.trim_start_matches("../").trim_end_matches('.');
        if path.ends_with(".rs") || SOURCE_FOLDERS.iter().any(|folder| path.starts_with(*folder)) {
            paths.push(path);
        }
    }
    paths
}

#[test]
fn paths_are_found_in_code_spans_links_and_prose() {
    let text = "Run `cargo xtask check`, and read `crates/a/src/b.rs`, [this](../tests/checker), \
        [that](docs/c.md#part) and `bare.rs`. Leave `/agent/v1` and `a.dev/b` to .ci/run.";
    let expected = ["crates/a/src/b.rs", "tests/checker", "docs/c.md", "bare.rs", ".ci/run"];
    assert_eq!(source_paths(text), expected);
}

#[test]
fn every_path_that_a_guide_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for guide in GUIDES {
        let text = fs::read_to_string(root.join(guide)).unwrap();
        let mut paths = source_paths(&text);
        assert!(!paths.is_empty(), "{guide} names no path, so nothing was checked");
        paths.retain(|path| !root.join(path).exists());
        assert!(paths.is_empty(), "{guide} names {paths:?}, which the repository's root lacks");
    }
}
