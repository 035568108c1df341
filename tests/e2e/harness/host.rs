//! A sealed host: namespaces that end with the test, however it ends.

use std::{
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::{Mutex, MutexGuard, Once},
};

use serde_json::Value;

use super::folder::{Folder, remove_cgroups};

/// The debug build, unless xtask names another.
fn binary() -> PathBuf {
    std::env::var_os("STOCKMAN_BINARY").unwrap_or(env!("CARGO_BIN_EXE_stockman").into()).into()
}

pub struct Host {
    /// Its child is the namespaces' process 1, which ends when this process closes its input.
    holder: Child,
    pub dir: Folder,
    _one_at_a_time: MutexGuard<'static, ()>,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A folder of the reference material beside the repository. Without it, a test reports a skip.
pub fn shared(folder: &str) -> Option<PathBuf> {
    let path = repository().join("../shared").join(folder);
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "CI must have {}", path.display());
        eprintln!("SKIPPED: {} is absent", path.display());
    }
    path.exists().then_some(path)
}

/// The user's own cache, filled once and before any network is taken away.
pub fn cache() -> PathBuf {
    static FETCHED: Once = Once::new();
    let default = || std::env::home_dir().unwrap().join(".cache/stockman");
    let cache = std::env::var_os("STOCKMAN_CACHE").map_or_else(default, PathBuf::from);
    FETCHED.call_once(|| {
        let mut fetch = Command::new(binary());
        fetch
            .args(["--home", "/nonexistent", "artifacts", "fetch", "1.33", "1.34", "--cache"])
            .arg(&cache);
        assert!(fetch.status().unwrap().success(), "cannot fetch the programs");
    });
    cache
}

fn power_on() -> Child {
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    unshare.args(["bash", "-c", "ip link set lo up && echo ready && read -r"]);
    let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n", "these tests need root, unshare and ip; run `cargo xtask test`");
    holder
}

impl Host {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        cache();
        // Not /tmp, which is often in memory.
        let dir = Folder::new_in(Path::new("/var/tmp"));
        Self { holder: power_on(), dir, _one_at_a_time: turn }
    }

    pub fn home(&self) -> PathBuf {
        self.dir.path().join("home")
    }

    /// A bash script in the host's folder, with `stockman` and `kubectl` on its path.
    pub fn command(&self, script: &str) -> Command {
        let namespaces = format!("/proc/{}/ns", self.holder.id());
        let (own, programs) = (binary().with_file_name(""), self.home().join("programs/bin"));
        let mut command = Command::new("nsenter");
        command
            .args(
                ["net=$/net", "mount=$/mnt", "pid=$/pid_for_children"]
                    .map(|n| format!("--{}", n.replace('$', &namespaces))),
            )
            .args(["bash", "-euo", "pipefail", "-c", &format!("cd \"$HOME\"\n{script}")])
            .env_clear()
            .env(
                "PATH",
                format!("{}:{}:/usr/sbin:/usr/bin:/sbin:/bin", own.display(), programs.display()),
            )
            .env("HOME", self.dir.path())
            .env("STOCKMAN_HOME", self.home())
            .env("STOCKMAN_CACHE", cache())
            .env("REPO", repository())
            .stdin(Stdio::null());
        command
    }

    pub fn attempt(&self, script: &str) -> Output {
        self.command(script).output().unwrap()
    }

    pub fn succeeds(&self, script: &str) -> bool {
        self.attempt(script).status.success()
    }

    /// Its standard output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let Output { status, stdout, stderr } = self.attempt(script);
        let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
        assert!(status.success(), "`{script}` ended with {status}:\n{stdout}{stderr}");
        stdout.trim_end().to_owned()
    }

    /// Its standard error.
    #[track_caller]
    pub fn fails(&self, script: &str) -> String {
        let output = self.attempt(script);
        assert!(!output.status.success(), "`{script}` should have failed");
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run(script)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::File::create(self.dir.path().join(name))
            .unwrap()
            .write_all(content.as_ref())
            .unwrap();
    }

    /// Fails unless an API server answers that kubectl command with 401.
    #[track_caller]
    pub fn assert_unknown(&self, kubectl: &str) {
        let refusal = self.fails(&format!("kubectl {kubectl} get --raw /api"));
        super::assert_says(&refusal, &["You must be logged in"]);
    }

    /// The kubectl flag for the store of that home. A restored store has a port of its own.
    pub fn store_server(&self, home: &str) -> String {
        let port = &self.json(&format!("cat {home}/home.json"))["store"]["embedded"]["api"];
        format!("--server https://127.0.0.1:{port}")
    }

    pub fn kill_manager(&self) {
        let pid = &self.json("stockman status -o json")["manager"]["pid"];
        self.run(&format!("kill -KILL {pid}; while test -e /proc/{pid}; do sleep 0.02; done"));
    }

    /// The pid of a machine's process 1.
    #[track_caller]
    pub fn init_of(&self, machine: &str) -> String {
        self.run(&format!("pgrep -f '^stockman local-helper init .*/{machine}-[0-9a-f]+$'"))
    }

    /// Runs a command inside a machine.
    #[track_caller]
    pub fn on(&self, machine: &str, command: &str) -> String {
        self.run(&format!("nsenter --all --target {} {command}", self.init_of(machine)))
    }

    /// The network namespace of one of the host's processes.
    pub fn network_of(&self, pid: &str) -> std::fs::File {
        std::fs::File::open(format!("/proc/{}/root/proc/{pid}/ns/net", self.holder.id())).unwrap()
    }

    /// Every process is killed, and every namespace and cgroup is gone. Only the disk stays.
    pub fn reboot(&mut self) {
        self.power_off();
        self.holder = power_on();
    }

    fn power_off(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
        remove_cgroups(self.dir.path());
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = r#"stockman get all -o wide || true
                for conf in *.conf; do
                    kubectl --kubeconfig "$conf" --request-timeout 5s get pods,endpointslices -A -o wide || true
                    kubectl --kubeconfig "$conf" --request-timeout 5s events -A --types Warning | tail -n 15 || true
                done
                shopt -s nullglob; machines=(*/local/machines/*/root/var/log)
                tail -n 40 *.log */logs/manager.log
                for logs in "${machines[@]}"; do
                    tail -v -n 15 "$logs"/stockman/agent.log "$logs"/pods/*coredns*/*/*.log
                    grep -H '^[EF][0-9]' "$logs"/stockman/*.log | sed 's|.*/stockman/||' | sort -st: -k2,4 | tail -n 10 || true
                done | cut -c-300"#;
            println!("{}", String::from_utf8_lossy(&self.attempt(logs).stdout));
        }
        self.power_off();
    }
}
