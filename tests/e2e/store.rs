//! What the store refuses, whichever client asks.

mod edges;

use serde_json::{Value, json};
use stockman_api::Kind;

use crate::harness::*;
use edges::{Case, Generator};

const KUBECTL: &str = "kubectl --kubeconfig admin.conf";

struct Request {
    method: &'static str,
    path: String,
    body: Value,
}

fn start() -> Host {
    let host = Host::new();
    host.run(&format!(
        "stockman up --empty; stockman kubeconfig --admin > admin.conf
        {KUBECTL} proxy --unix-socket store.sock >proxy.log 2>&1 &
        until test -S store.sock; do kill -0 $!; sleep 0.05; done"
    ));
    host
}

fn collection(kind: Kind) -> String {
    let resource = kind.resource();
    let namespace = if kind.is_namespaced() { "namespaces/default/" } else { "" };
    format!("/apis/{}/{namespace}{}", resource.api_version, resource.plural)
}

/// The replies, in order. One curl sends them all, since a process for each would take minutes.
fn send(host: &Host, requests: &[Request]) -> Vec<Value> {
    let options = |Request { method, path, body }: &Request| {
        let media_type = if *method == "PATCH" { "json-patch+json" } else { "json" };
        format!(
            "unix-socket = store.sock\nrequest = {method}\nurl = \"http://localhost{path}\"\n\
             header = \"Content-Type: application/{media_type}\"\nuser-agent = e2e\ndata-raw = {}\n",
            json!(body.to_string())
        )
    };
    host.write("requests", requests.iter().map(options).collect::<Vec<_>>().join("next\n"));
    let replies = host.run("curl -sS --config requests");
    let replies: Vec<Value> = replies.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(replies.len(), requests.len());
    replies
}

/// One of each kind, named `plain`. None is valid enough to be given a machine.
fn create_one_of_each(host: &Host) {
    let create = |kind: &Kind| {
        let mut body = Generator::new(*kind, 0).plain("plain");
        // The manager would remove a record whose time is up.
        if *kind == Kind::DeletedCluster {
            body["spec"]["until"] = json!("2999-01-01T00:00:00Z");
        }
        Request { method: "POST", path: collection(*kind), body }
    };
    for reply in send(host, &Kind::ALL.iter().map(create).collect::<Vec<_>>()) {
        assert_ne!(reply["kind"], "Status", "{reply}");
    }
}

fn dry_run(kind: Kind, case: &Case) -> Request {
    match case.object.get("status") {
        Some(status) => Request {
            method: "PATCH",
            path: format!("{}/plain/status?dryRun=All", collection(kind)),
            body: json!([{ "op": "add", "path": "/status", "value": status }]),
        },
        None => Request {
            method: "POST",
            path: format!("{}?dryRun=All", collection(kind)),
            body: case.object.clone(),
        },
    }
}

/// `SEED` picks other objects.
#[test]
fn an_object_at_the_edge_of_its_schema_is_refused_by_the_store_or_read_by_the_manager() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let host = start();
    // The store outlives it, and nothing then writes to the objects whose status is tried.
    host.kill_manager();
    create_one_of_each(&host);

    let mut faults = Vec::new();
    for &kind in Kind::ALL {
        let cases = Generator::new(kind, seed).cases();
        let requests: Vec<Request> = cases.iter().map(|case| dry_run(kind, case)).collect();
        let mut accepted = 0;
        for (case, reply) in cases.iter().zip(send(&host, &requests)) {
            if reply["kind"] == "Status" {
                let is_refusal = [400, 422].iter().any(|code| reply["code"] == *code);
                // A field whose ordinary value is refused would have had its edges tried in vain.
                if case.is_ordinary || !is_refusal {
                    faults.push(format!("{kind} {} got: {}", case.title, reply["message"]));
                }
                continue;
            }
            accepted += 1;
            if let Err(error) = kind.parse(&reply) {
                faults.push(format!("{kind} {} is stored, and unreadable: {error}", case.title));
            }
        }
        println!("{kind}: the store accepted {accepted} of {}", cases.len());
        if !(cases.len() / 4..cases.len() * 9 / 10).contains(&accepted) {
            faults.push(format!("{kind}: {accepted} of {} is no fair share", cases.len()));
        }
    }
    assert!(faults.is_empty(), "with SEED={seed}:\n{}", faults.join("\n"));
}

#[test]
fn a_definition_with_objects_can_be_neither_deleted_nor_hidden() {
    let host = start();
    let kubectl = |args: &str| format!("{KUBECTL} {args}");
    let empty = || words(&host.run(&kubectl("get crd -l stockman.dev/empty -o name")));
    let machines = "crd machines.machine.openshift.io";
    // This store has Sites, its own BackupPolicy, and the IssuedCredential of the kubeconfig in use.
    eventually("the other kinds are known to be empty", || empty().len() == Kind::ALL.len() - 3);
    create_one_of_each(&host);
    eventually("no kind is empty", || empty().is_empty());
    eventually("the policy is in force", || {
        !host.succeeds(&kubectl(&format!("delete {machines} --dry-run=server")))
    });
    assert_says(
        &host.fails(&kubectl(&format!("delete {machines}"))),
        &["would delete every Machine", "kubectl get machines.machine.openshift.io -A"],
    );
    host.run(&kubectl("delete tenant plain"));
    eventually("Tenants are known to be gone", || empty().len() == 1);

    host.kill_manager();
    host.run(&kubectl("delete crd tenants.stockman.dev"));
    let said = host.fails(&kubectl("delete crd --all"));
    assert_eq!(said.matches("would delete every").count(), Kind::ALL.len() - 1, "{said}");
    let all = "delete --raw /apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    assert_says(&host.fails(&kubectl(all)), &["would delete every"]);

    let version = "/spec/versions/0";
    let fields = format!("{version}/schema/openAPIV3Schema/properties");
    let edit = |change: &Value| kubectl(&format!("patch {machines} --type json -p '[{change}]'"));
    let remove = |path: String| json!({ "op": "remove", "path": path });
    let loses_a_field = remove(format!("{fields}/spec/properties/providerID"));
    for (change, says) in [
        (json!({ "op": "replace", "path": format!("{version}/served"), "value": false }), "hide"),
        (remove(format!("{version}/subresources/status")), "hide"),
        (remove(format!("{fields}/status")), "erase"),
        (loses_a_field.clone(), "erase"),
    ] {
        assert_says(&host.fails(&edit(&change)), &[&format!("this would {says}")]);
    }
    host.run(&edit(&json!({ "op": "add", "path": "/spec/names/shortNames", "value": ["m"] })));
    // Another release's manager has to be able to install its own schema.
    host.run(&format!("{} --field-manager stockman --dry-run=server", edit(&loses_a_field)));

    // kubectl's cache still lists Tenants.
    host.run("rm -r .kube");
    let deleting = "-o jsonpath='{.items[*].metadata.deletionTimestamp}'";
    assert_eq!(host.run(&kubectl(&format!("get crd,stockman -A {deleting}"))), "");
    let left = host.run(&kubectl("get stockman --field-selector metadata.name=plain -o name"));
    // The Tenant was deleted, and the manager has removed the credential, which had expired.
    // A DeletedCluster is not in the category, so that deleting all of that erases no backup.
    host.run(&kubectl("get deletedcluster plain"));
    let kept = left.lines().filter(|name| !name.starts_with("issuedcredential"));
    assert_eq!(kept.count(), Kind::ALL.len() - 3, "{left}");
}

#[test]
fn an_export_from_another_store_is_refused_before_anything_changes() {
    let host = Host::new();
    let labels = json!({ "set": "old" });
    let spec = json!({ "providerSpec": { "value": { "kind": "AWSMachineProviderConfig" } } });
    let object = |kind: &str, name: &str, spec: &Value| {
        let metadata = json!({ "name": name, "namespace": "moved", "labels": labels });
        json!({ "apiVersion": "machine.openshift.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec })
    };
    let template = json!({ "metadata": { "labels": labels }, "spec": spec });
    let set = json!({ "replicas": 1, "selector": { "matchLabels": labels }, "template": template });
    let set = object("MachineSet", "old", &set);
    let machine = object("Machine", "old-1", &with(&spec, "/providerID", json!("aws:///a/i-1")));
    let owned = |object: &Value, api_version: &str, kind: &str, name: &str, uid: &str| {
        let owner = json!({ "apiVersion": api_version, "kind": kind, "name": name, "uid": uid });
        with(object, "/metadata/ownerReferences", json!([owner]))
    };
    let by_set = |uid| owned(&machine, "machine.openshift.io/v1beta1", "MachineSet", "old", uid);
    let write = |items: &[&Value]| {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
        host.write("export.json", list.to_string());
    };
    let refused = |items: &[&Value], parts: &[&str]| {
        write(items);
        for command in ["apply", "plan"] {
            let said = host.fails(&format!("stockman {command} -f export.json"));
            assert_says(&said, &[&["export.json"], parts].concat());
        }
    };

    write(&[&set, &by_set("elsewhere")]);
    assert_says(&host.fails("stockman up -f export.json"), &["stockman adopt"]);
    assert!(!host.home().exists());

    host.run("stockman up --empty; stockman kubeconfig --admin > admin.conf");
    let advice = ["machine/old-1", "metadata.ownerReferences", "stockman adopt"];
    refused(&[&set, &by_set("elsewhere")], &advice);
    refused(&[&set, &machine], &["spec.providerID", "machineset/old", "stockman adopt"]);
    let of_a_pool = owned(&set, "stockman.dev/v1alpha1", "NodePool", "workers", "elsewhere");
    refused(&[&of_a_pool], &["machineset/old", "no NodePool workers", "remove the field"]);
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": machine["metadata"] });
    let of_a_stranger = owned(&secret, "example.com/v1", "Vault", "v", "elsewhere");
    refused(&[&of_a_stranger], &["secret/old-1", "no Vault v"]);
    assert!(!host.succeeds(&format!("{KUBECTL} get namespace moved")));

    // An owner that is here counts, but only by its uid.
    write(&[&with(&set, "/spec/replicas", json!(0))]);
    host.run("stockman apply -f export.json");
    refused(&[&by_set("elsewhere")], &advice);
    let stored = host.json(&format!("{KUBECTL} -n moved get machineset old -o json"));
    write(&[&by_set(stored["metadata"]["uid"].as_str().unwrap())]);
    assert_says(&host.run("stockman apply -f export.json"), &["machine/old-1 created"]);
}
