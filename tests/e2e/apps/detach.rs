//! A cluster that its owner takes away.

use super::*;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_detached_cluster_outlives_its_managers_home_and_a_restart_of_every_component() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(2, json!({}))]);
    let (address, machines) =
        (demo.deploy_journal("default").address, [demo.masters(), demo.workers()].concat());
    let writes = |entry: &str| {
        eventually("the journal answers", || {
            host.succeeds(&format!(
                "curl -fs -m 2 http://{address}/cgi-bin/add?{entry} | grep stored"
            ))
        })
    };
    writes("before");
    let inits: Vec<String> = machines.iter().map(|machine| host.init_of(machine)).collect();

    assert_says(
        &host.fails("echo no | stockman detach --to keys"),
        &["nothing was deleted or changed"],
    );
    host.run("test ! -e keys; stockman detach demo --to keys --yes --timeout 3m");
    assert_eq!(
        host.run("stockman get all -o name | grep -v '^site' || true"),
        "backuppolicy/built-in"
    );
    assert_says(&host.run("stockman get site/local -o yaml"), &[&address]);
    assert_eq!(host.run("stat -c %a keys keys/pki/ca.key"), "700\n600");
    // The harness finds the machines' cgroups by their home's id.
    host.run("mkdir former; cp home/home.json former");
    assert_says(
        &host.run("mkdir bin; cp -L home/programs/bin/kubectl bin; stockman down --yes"),
        &["home.detached keep running"],
    );
    host.run(
        "rm -rf home; mkdir -p home/programs; mv bin home/programs; cp keys/admin.conf demo.conf",
    );

    let serial = |machine: &str| {
        host.on(machine, "sh -c 'cat /var/lib/stockman/config/kube-proxy.crt' | openssl x509 -noout -serial -checkend 31000000")
    };
    for machine in &machines {
        let before = serial(machine);
        host.on(machine, "/opt/stockman/stockman renew < keys/authorities.json");
        assert_ne!(serial(machine), before);
        host.on(
            machine,
            "pkill -KILL -f '^/opt/stockman/(bin/(etcd|kube|containerd )|stockman agent)'",
        );
    }
    eventually("the API server is back", || {
        host.succeeds(&demo.script("get --raw /readyz --request-timeout 2s"))
    });
    demo.deploy_hello();
    demo.kubectl("delete pod journal-0");
    writes("after");
    assert_eq!(
        words(&host.run(&format!("curl -fs http://{address}/entries | uniq"))),
        ["before", "after"]
    );
    assert_says(&demo.kubectl("logs deployment/hello"), &["hello from"]);
    assert_eq!(
        (
            demo.ready_nodes(),
            machines.iter().map(|machine| host.init_of(machine)).collect::<Vec<_>>()
        ),
        (2, inits)
    );
}
