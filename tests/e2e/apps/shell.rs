//! `shell`, and `kubeconfig --merge`.

use super::*;

/// Types into a shell that has a terminal, and prints all that came back.
const TYPIST: &str = r#"
import os, pty, sys, time
pid, terminal = pty.fork()
if pid == 0: os.execvp("stockman", ["stockman", "shell", sys.argv[1]])
seen = b""
for awaited, keys in [(b"\x23 ", b"echo $((6*7))x; sleep 100\n"), (b"42x", b"\x03"), (b"^C", b"tty; exit 5\n"), (b"/dev/pts/", b"")]:
    while awaited not in seen: seen += os.read(terminal, 1024)
    time.sleep(0.5)
    os.write(terminal, keys)
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))"#;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_shell_runs_on_a_machine_and_is_audited_and_a_context_joins_the_users_own() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let node = demo.workers().remove(0);
    let shell = |rest: &str| format!("stockman shell {node} {rest}");
    assert_eq!(host.run(&shell("-- hostname")), node);
    assert_eq!(host.run(&shell("-- echo '$(id)' '; a'")), "$(id) ; a");
    assert_eq!(host.attempt(&shell("<<< 'exit 7'")).status.code(), Some(7));
    host.run(&format!("head -c 20M /dev/urandom > big; {} < big | cmp - big", shell("-- cat")));
    assert_says(&host.fails(&shell("-- no-such-program")), &["cannot run no-such-program"]);
    assert_says(&host.fails(&shell("-- echo $(head -c 9000 /dev/zero | tr '\\0' x)")), &["8 KiB"]);
    host.write("typist.py", TYPIST);
    assert_eq!(host.run(&format!("timeout 60 /usr/bin/python3 typist.py {node}")), "5");
    host.run(&format!("timeout 3 {} || true", shell("-- sleep 4321")));
    eventually("a command ends with its caller", || !host.succeeds("pgrep -f 'slee[p] 4321'"));
    let logged = host.run("grep -rh /internal/shells home --include '*audit*' --include '*.jsonl' | head -n 1 || true");
    assert_says(&logged, &[&node, r#"["hostname"]"#]);

    let own = "# Mine.\r\ncurrent-context: work\r\ncontexts:\r\n- name: work\r\n  context: {cluster: work}\r\n";
    host.write("dotfile", own);
    host.run("mkdir -p .kube; ln -s ../dotfile .kube/config; stockman kubeconfig demo --merge");
    assert_eq!(host.run("stockman kubeconfig demo --merge; stockman kubeconfig --admin --merge; test -L .kube/config"), "");
    assert_eq!(
        host.run("kubectl config get-contexts -o name; kubectl config current-context"),
        "stockman\nstockman-demo\nwork\nwork"
    );
    assert_says(
        &host.run("kubectl --context stockman-demo get nodes; cat dotfile"),
        &[&node, "# Mine."],
    );
    host.run("KUBECONFIG=new/config stockman kubeconfig demo --merge; KUBECONFIG=new/config kubectl get nodes");
    assert_eq!(host.run("stat -c %a new/config"), "600");
}
