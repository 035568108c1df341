//! A pool at the largest size that the APIs allow. `cargo xtask scale` runs this.
//!
//! Its manager, control plane and simulated machines need two cores to themselves. With a third of
//! that, the agents' reports and the manager's reads time out, and the pool never becomes active.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{gateways::*, harness::*};

#[test]
#[ignore = "takes minutes"]
fn a_pool_of_5000_becomes_active_though_its_manager_is_killed() {
    let host = Host::new();
    host.run("stockman up --empty");
    let (acme, cluster) = (host.tenant("--tenant acme"), format!("{}/c", clusters("sim", "acme")));
    host.run(r#"kubectl --kubeconfig <(stockman kubeconfig --admin) patch tenant acme --type merge -p '{"spec": {"quota": {"machines": 5001}}}'"#);
    let pool = format!("{cluster}/node-pools/p");
    acme.expect(201, "PUT", &workspace("sim", "acme"), &json!({ "spec": {} }));
    acme.expect(201, "PUT", &cluster, &seca_cluster());
    acme.active(&cluster);
    let started = Instant::now();
    acme.expect(201, "PUT", &pool, &seca_pool(5000));
    let until = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        while !holds(&acme.get(&pool)["status"]) {
            assert!(started.elapsed() < Duration::from_mins(30), "gave up waiting until {what}");
            std::thread::sleep(Duration::from_secs(1));
        }
        println!("{what} after {:.0?}", started.elapsed());
    };
    until("some have joined", &|status| status["nodes"].as_array().unwrap().len() > 500);
    assert_eq!(acme.get(&pool)["status"]["state"], "creating");
    host.kill_manager();
    host.run("stockman serve > serve.log 2>&1 &");
    eventually("the manager is back", || host.succeeds(&acme.curl("GET", &pool, "-f")));
    until("the pool is active", &|status| status["state"] == "active");

    let shown = acme.get(&pool);
    assert_eq!(shown["status"]["nodes"].as_array().unwrap().len(), 1000);
    assert_eq!(host.cluster("c").ready_nodes(), 5000);
    assert_eq!(host.run("ls home/sim | wc -l"), "5000");
}
