use super::*;

const NAME: &str = "sh";
/// It logs its pid, and ends by itself once the test's folder is gone.
const SERVER: &str = r#"echo $$; while [ -d "$FOLDER" ]; do sleep 0.05; done"#;

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/bin/sh", folder.path().join(NAME)).unwrap();
        fs_err::write(folder.path().join("settings"), "first").unwrap();
        Self(folder)
    }

    fn supervisor(&self) -> Supervisor {
        Supervisor::new(self.0.path().into(), self.0.path().join("logs"))
    }

    fn component(&self, script: &str) -> Component {
        Component {
            name: NAME,
            args: vec!["-c".to_owned(), script.to_owned()],
            variables: vec![("FOLDER", self.0.path().display().to_string())],
            reads: vec![self.0.path().join("settings")],
            group: None,
        }
    }

    fn log(&self) -> Vec<String> {
        let log = fs_err::read_to_string(self.0.path().join("logs/sh.log")).unwrap_or_default();
        log.lines().map(str::to_owned).collect()
    }
}

async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        sleep(Duration::from_millis(2)).await;
    }
}

fn is_alive(pid: &str) -> bool {
    procfs::process::Process::new(pid.parse().unwrap()).is_ok_and(|process| process.is_alive())
}

#[tokio::test]
async fn a_program_outlives_its_supervisor_and_the_next_takes_it_over() {
    let folder = Folder::new();
    let mut first = folder.supervisor();
    assert!(!first.is_running(NAME).unwrap());
    first.run(folder.component(SERVER)).unwrap();
    until(|| folder.log().len() == 1).await;
    drop(first);

    let mut second = folder.supervisor();
    assert!(second.is_running(NAME).unwrap());
    second.run(folder.component(SERVER)).unwrap();
    tokio::task::yield_now().await;
    // Only a supervisor that has taken the process over, and not replaced it, reports this exit.
    let pid = folder.log().remove(0);
    let process = process::Handle::open(pid.parse().unwrap()).unwrap().unwrap();
    process.stop(Duration::ZERO).await.unwrap();
    until(|| second.trouble().is_some()).await;
    assert_eq!(second.trouble().unwrap(), format!("sh exited: {pid}"));
    assert!(!second.has_crash_loop());
    second.stop(NAME, Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_program_restarts_when_a_file_that_it_reads_changes() {
    let folder = Folder::new();
    let mut supervisor = folder.supervisor();
    supervisor.run(folder.component(SERVER)).unwrap();
    until(|| folder.log().len() == 1).await;
    fs_err::write(folder.0.path().join("settings"), "second").unwrap();
    supervisor.run(folder.component(SERVER)).unwrap();
    until(|| folder.log().len() == 2).await;
    let alive: Vec<bool> = folder.log().iter().map(|pid| is_alive(pid)).collect();
    assert_eq!(alive, [false, true]);
    assert_eq!(supervisor.trouble(), None);
    supervisor.stop(NAME, Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_program_is_outdated_by_new_settings_and_not_by_a_copy_in_another_folder() {
    let folder = Folder::new();
    let mut supervisor = folder.supervisor();
    supervisor.run(folder.component(SERVER)).unwrap();
    until(|| folder.log().len() == 1).await;

    let (link, elsewhere) = (folder.0.path().join(NAME), tempfile::tempdir().unwrap());
    let original = fs_err::canonicalize(&link).unwrap();
    let copy = elsewhere.path().join(original.file_name().unwrap());
    fs_err::copy(original, &copy).unwrap();
    fs_err::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(copy, link).unwrap();
    assert!(!supervisor.is_outdated(&folder.component(SERVER)).unwrap());

    fs_err::write(folder.0.path().join("settings"), "second").unwrap();
    assert!(supervisor.is_outdated(&folder.component(SERVER)).unwrap());
    supervisor.stop(NAME, Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_program_is_asked_to_end_and_is_killed_if_it_will_not() {
    for (trap, grace, lines) in [("echo bye; exit", 30, 2), ("", 0, 1)] {
        let folder = Folder::new();
        let mut supervisor = folder.supervisor();
        supervisor.run(folder.component(&format!("trap '{trap}' TERM; {SERVER}"))).unwrap();
        until(|| folder.log().len() == 1).await;
        supervisor.stop(NAME, Duration::from_secs(grace)).await.unwrap();
        assert!(!is_alive(&folder.log()[0]));
        assert_eq!(folder.log().len(), lines);
    }
}

#[tokio::test]
async fn three_quick_exits_are_a_crash_loop_that_quotes_the_log() {
    let folder = Folder::new();
    let mut supervisor = folder.supervisor();
    let component = folder.component("echo unknown flag >&2");
    supervisor.run(component.clone()).unwrap();
    until(|| supervisor.has_crash_loop()).await;
    assert_eq!(folder.log().len(), 3);
    // Asking for the same settings again must not hide the crash loop.
    supervisor.run(component).unwrap();
    assert_eq!(supervisor.trouble().unwrap(), "sh exited: unknown flag");
    supervisor.stop(NAME, Duration::ZERO).await.unwrap();
    assert_eq!(supervisor.trouble(), None);
}

#[tokio::test(start_paused = true)]
async fn a_program_that_is_missing_or_cannot_run_says_so() {
    let folder = Folder::new();
    let mut supervisor = folder.supervisor();
    let missing = supervisor.run(Component { name: "absent", ..Component::default() });
    assert_eq!(missing.unwrap_err().kind(), io::ErrorKind::NotFound);
    supervisor.run(Component { name: "settings", ..Component::default() }).unwrap();
    until(|| supervisor.has_crash_loop()).await;
    let cause = supervisor.trouble().unwrap();
    assert!(cause.starts_with("settings cannot start: Permission denied"), "{cause}");
}
