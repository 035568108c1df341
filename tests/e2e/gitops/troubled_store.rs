//! Commands while the store starts or is frozen, and `down` under adverse conditions.

use super::*;

#[test]
fn commands_wait_briefly_for_the_store_and_down_finds_a_way() {
    let host = Host::new();
    host.write("fleet.yaml", cluster("shop", "sim"));
    host.run("stockman serve > serve.log 2>&1 & until stockman status -o json | grep '\"running\": true'; do sleep 0.05; done");
    // On busy cores the store may take longer to start than one command waits.
    eventually("the store has started", || {
        let output = host.attempt("stockman get sites -o name");
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            said == "site/local\nsite/sim\n" || said.contains("has not answered for 15 seconds"),
            "{said}"
        );
        output.status.success()
    });
    host.run("stockman token create --tenant acme");

    let commands = [
        "get pools",
        "apply -f fleet.yaml",
        "plan -f fleet.yaml",
        "why site/sim",
        "backup list",
        "kubeconfig --admin",
        "console",
    ];
    let frozen = |pattern: &str, commands: &[&str], who: &str| {
        let each: String = commands
            .iter()
            .map(|own| format!("(timeout 90 stockman {own} 2>&1 || true) & "))
            .collect();
        let said = host.run(&format!(
            "pid=$(pgrep -f '{pattern}'); kill -STOP $pid; {each} wait; kill -CONT $pid"
        ));
        let message = format!("{who} has not answered for 15 seconds");
        assert!(!said.contains("deadline"), "{said}");
        assert_eq!(said.matches(&message).count(), commands.len(), "{said}");
    };
    frozen("[/]kube-apiserver --", &commands, "the store");
    frozen("^stockman serve", &commands[2..4], "the manager");

    host.run("stockman up -f fleet.yaml; truncate -s 40 home/home.json");
    let said = host.run("stockman down --yes > one.log 2>&1 & one=$!; stockman down --yes > two.log 2>&1; wait $one; cat one.log two.log");
    assert_says(&said, &["home.json was cut short", "Everything is down", "There is nothing in"]);
    assert!(!host.succeeds("pgrep -f '[/](kube-apiserver|etcd) --'"));
}
