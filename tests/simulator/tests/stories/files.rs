//! Plays each `.story` file, and compares its transcript with the `.snap` file beside it.

use std::{
    fs,
    panic::catch_unwind,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
};

use crate::script;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stories")
}

fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files_in(&path, extension));
        } else if path.extension().is_some_and(|other| other == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}

/// Returns the name that `STORY` is matched against, such as `repair/max-unhealthy`.
fn name_of(path: &Path) -> String {
    path.strip_prefix(root()).unwrap().with_extension("").display().to_string()
}

/// A story that fails never reaches `insta`, so accepting transcripts cannot make it pass.
fn check(path: &Path) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.starts_with('#'), "{}: begin with a comment that states the rule", path.display());
    let transcript =
        script::play(&text).unwrap_or_else(|failure| panic!("{}:{failure}", path.display()));
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(path.parent().unwrap());
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let name = path.file_stem().unwrap().to_str().unwrap();
    settings.bind(|| insta::assert_snapshot!(name, transcript));
}

#[test]
fn each_story_matches_its_transcript() {
    let wanted = std::env::var("STORY").unwrap_or_default();
    let mut paths = files_in(&root(), "story");
    paths.retain(|path| name_of(path).contains(&wanted));
    assert!(!paths.is_empty(), "no story in {} has {wanted:?} in its name", root().display());

    let queue = Mutex::new(paths.iter());
    let next = || queue.lock().unwrap().next();
    let failed = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(path) = next() {
                    if catch_unwind(|| check(path)).is_err() {
                        failed.lock().unwrap().push(name_of(path));
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "these stories failed; STORY=NAME runs one: {failed:#?}");
}

#[test]
fn each_transcript_has_a_story() {
    for transcript in files_in(&root(), "snap") {
        assert!(transcript.with_extension("story").exists(), "delete {}", transcript.display());
    }
}

#[test]
fn the_readme_lists_every_command() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    for usage in script::usages() {
        assert!(readme.contains(&format!("`{usage}`")), "add `{usage}` to stories/README.md");
    }
}
