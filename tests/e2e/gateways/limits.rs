//! What the operator sets: quotas, rates, Sites, and a certificate of their own.

use serde_json::json;

use super::*;
use crate::harness::*;

const CERTIFY: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api \
    -addext subjectAltName=DNS:localhost -keyout api.key -out api.crt 2>/dev/null";

#[test]
fn an_operator_bounds_tenants_and_serves_them_under_its_own_certificate() {
    let host = Host::new();
    let serve = "stockman serve --listen 127.0.0.1:8443 --tls-cert api.crt";
    host.run(&format!("{CERTIFY}; mv api.key other.key; {CERTIFY}"));
    assert_says(
        &host.fails(&format!("{serve} --tls-key other.key")),
        &["other.key does not go with api.crt"],
    );
    assert!(!host.home().exists());
    host.run(&format!("{serve} --tls-key api.key > serve.log 2>&1 &"));
    let public = |path: &str| format!("curl -fsS --cacert api.crt https://localhost:8443{path}");
    eventually("the manager is ready", || host.succeeds(&public("/readyz")));
    let discovered = host.json(&public("/.wellknown/secapi"));
    assert_eq!(discovered["endpoints"][0]["url"], "https://localhost:8443/providers/seca.region");
    assert_says(&host.fails(&public("/agent/v1/enrol -d {}")), &["401"]);
    host.run(CERTIFY);

    let (acme, set) = (host.tenant("--tenant acme"), |object: &str, spec: Value| {
        let patch = json!({ "spec": spec });
        host.run(&format!("kubectl --kubeconfig <(stockman kubeconfig --admin) patch {object} --type merge -p '{patch}'"))
    });
    set("tenant acme", json!({ "quota": { "clusters": 1, "machines": 6 } }));
    assert_eq!(acme.status("GET", "/providers/seca.region/v1/regions/local"), 404);
    acme.expect(404, "PUT", &workspace("local", "acme"), &json!({ "spec": {} }));
    acme.expect(
        404,
        "POST",
        "/v1/projects/acme/locations/local/vmwareClusters?vmwareClusterId=c",
        &vmware_cluster(),
    );
    assert_eq!(acme.get("/v1/projects/acme/locations")["locations"].as_array().unwrap().len(), 1);

    host.write("own.yaml", "{name: projects/acme/locations/local/vmwareClusters/own}");
    assert_says(
        &host.fails("stockman apply -f own.yaml --wait --timeout 1m"),
        &["Site local does not admit tenant acme"],
    );
    assert_eq!(host.run("stockman get machines -o name"), "");
    host.run("stockman delete -f own.yaml --yes --wait");

    let cluster = format!("{}/c", clusters("sim", "acme"));
    acme.expect(201, "PUT", &workspace("sim", "acme"), &json!({ "spec": {} }));
    acme.expect(201, "PUT", &cluster, &seca_cluster());
    let over = acme.expect(
        429,
        "POST",
        "/v1/projects/acme/locations/sim/vmwareClusters?vmwareClusterId=c",
        &vmware_cluster(),
    );
    assert_eq!(over["error"]["status"], "RESOURCE_EXHAUSTED");
    host.write("pool.json", seca_pool(2).to_string());
    let racers = (0..8).map(|n| {
        acme.curl("PUT", &format!("{cluster}/node-pools/p{n}"), "--json @pool.json -o /dev/null")
    });
    let mut statuses =
        words(&host.run(&format!("{} & wait", racers.collect::<Vec<_>>().join(" & "))));
    statuses.sort();
    assert_eq!(statuses, ["201", "201", "403", "403", "403", "403", "403", "403"]);

    let first = acme.get(&format!("{cluster}/node-pools?limit=1"));
    let last = acme.get(&format!(
        "{cluster}/node-pools?limit=1&skipToken={}",
        first["metadata"]["skipToken"].as_str().unwrap()
    ));
    assert_ne!(first["items"][0]["metadata"]["name"], last["items"][0]["metadata"]["name"]);
    assert_eq!(
        (last["items"].as_array().unwrap().len(), last["metadata"].get("skipToken")),
        (1, None)
    );

    acme.active(&cluster);
    a_hosted_control_plane_is_confined_and_keeps_its_data(&host);

    set("tenant acme", json!({ "requestsPerSecond": 1 }));
    let burst = acme.curl("GET", "/v1/projects/acme/locations", "");
    eventually("the tenant is throttled", || {
        host.run(&format!("for _ in $(seq 20); do {burst}; done")).contains("RESOURCE_EXHAUSTED")
    });
    host.tenant("--tenant other --site local").get("/v1/projects/other/locations/local");
    let admission = host.json("grep /internal/admissions home/logs/audit/*.jsonl -h");
    assert!(admission["subject"].as_str().unwrap().starts_with("operator:"));
    assert_eq!(
        admission["changes"][0]["fields"],
        json!([{ "path": "spec.sites", "new": ["local"] }])
    );
    eventually("the renewed certificate is served", || host.succeeds(&public("/readyz")));
}

fn a_hosted_control_plane_is_confined_and_keeps_its_data(host: &Host) {
    let cluster = host.cluster("c");
    let machine = host.run("stockman get machines -o name | grep -o '[^/]*-master-.*'");
    let init = host.init_of(&machine);
    assert_says(&host.run(&format!("cat /proc/{init}/cgroup")), &["/tenants/tenant-acme/"]);
    let id = host.json("cat home/home.json")["id"].as_str().unwrap().to_owned();
    let group = format!("/sys/fs/cgroup/{{,memory/}}stockman-{id}/tenants/tenant-acme");
    let limit = format!("cat {group}/memory.{{max,limit_in_bytes}} 2>/dev/null || true");
    let bytes: u64 = host.run(&limit).parse().unwrap();
    let host_kib: u64 = host.run("awk '/MemTotal/ { print $2 }' /proc/meminfo").parse().unwrap();
    assert_eq!(bytes >> 20, host_kib >> 11);

    // etcd and the logs share one file system, which has no room beyond its 8 GiB.
    let inside = format!("/proc/{init}/root/var");
    let devices =
        words(&host.run(&format!("stat -c %d {inside}/{{lib/etcd,log/stockman/etcd.log}} home")));
    assert!(devices[0] == devices[1] && devices[0] != devices[2], "{devices:?}");
    let filling = format!("fallocate -l 9G {inside}/filler || {{ rm {inside}/filler; false; }}");
    assert_says(&host.fails(&filling), &["No space left"]);
    assert_ne!(host.run(&format!("stockman logs {machine} agent")), "");

    cluster.kubectl("create configmap kept");
    host.run(&format!("kill -KILL {init}"));
    eventually("it is back with its data", || host.succeeds(&cluster.script("get configmap kept")));
}
