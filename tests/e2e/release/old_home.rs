//! What an earlier release stored, opened by this one.

use super::*;

#[test]
#[ignore = "needs an earlier build"]
fn a_home_of_the_earlier_release_opens_and_no_machine_is_replaced() {
    let host = Host::new();
    let simulated = manifest("many", "sim", "1.34", 3, "");
    host.write("fleet.yaml", format!("{simulated}{}", manifest("demo", "local", "1.34", 1, "")));
    host.run(&format!("{EARLIER} up --timeout 4m -f fleet.yaml"));
    let kubeconfig = format!("{EARLIER} kubeconfig");
    host.run(&format!("{kubeconfig} demo > demo.conf; {kubeconfig} --admin > admin.conf"));
    let demo = Cluster { host: &host, name: "demo" };
    demo.deploy_hello();
    let machines = || {
        demo.admin(
            "get machines -A -o jsonpath='{.items[*].metadata.uid} {.items[*].spec.providerID}'",
        )
    };
    let before = machines();

    host.run(&format!("{EARLIER} stop; stockman up --timeout 4m"));
    eventually("the agents have replaced themselves", || {
        host.succeeds(r#"for pid in $(pgrep -f 'stockman agent$'); do cmp /proc/$pid/exe "$(command -v stockman)"; done"#)
    });
    eventually("the plan is empty", || host.succeeds("stockman up && stockman plan -f fleet.yaml"));
    assert_eq!(host.run("stockman plan -f fleet.yaml"), "No changes.");
    assert_eq!(machines(), before);
    // Its worker was drained for the new containerd.
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
    eventually("the simulated machines have enrolled", || {
        let keys = demo.admin("get machines -n many -o jsonpath='{..agentKey}'");
        keys.split_whitespace().count() == 4
    });
    host.run("stockman scale nodepool/workers -n many --replicas 4 --wait");
}
