//! Objects for the tests, from JSON.

use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{Instance, Kind, MachineId, Object, OwnerTags, Power, Role, StoreIdentity};

pub fn id(namespace: &str, name: &str) -> MachineId {
    MachineId {
        namespace: namespace.into(),
        name: name.into(),
        uid: format!("{namespace}-{name}").into(),
    }
}

fn metadata(namespace: &str, name: &str) -> Value {
    json!({ "namespace": namespace, "name": name, "uid": id(namespace, name).uid })
}

pub fn cluster(namespace: &str) -> Value {
    let endpoint = json!({ "host": "127.0.0.1", "port": 1, "supplied": false, "site": "site", "subnet": "net" });
    json!({
        "apiVersion": Kind::Cluster.resource().api_version, "kind": "Cluster",
        "metadata": metadata(namespace, "main"),
        "spec": { "site": "site", "version": "1.34" },
        "status": { "foundation": {
            "version": "1.34.1", "pods": "10.244.0.0/23", "services": "10.96.0.0/16", "endpoint": endpoint,
        } },
    })
}

pub fn machine(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": Kind::Machine.resource().api_version, "kind": "Machine",
        "metadata": metadata(namespace, name),
        "spec": { "providerID": format!("simulated:{name}") },
        "status": {
            "addresses": [{ "type": "InternalIP", "address": "10.0.0.2" }],
            "providerStatus": {
                "kind": "Admission", "role": Role::Worker, "site": "site", "zone": "a", "subnet": "net",
                "machineType": { "name": "small", "cpus": 1, "memoryMiB": 512 }, "simulated": false,
            },
        },
    })
}

pub fn site(provider: &str) -> Value {
    let subnet = json!({ "name": "net", "cidr": "10.0.0.0/24" });
    json!({
        "apiVersion": Kind::Site.resource().api_version, "kind": "Site",
        "metadata": { "name": "site" },
        "spec": {
            "provider": provider, "zones": ["a"], "networks": [{ "name": "net", "cidr": "10.0.0.0/16", "subnets": [subnet] }],
            "machineTypes": [{ "name": "small", "cpus": 1, "memoryMiB": 512 }],
        },
        "status": { "home": "home" },
    })
}

pub fn object(value: &Value) -> Object {
    let kind = Kind::ALL.iter().find(|kind| value["kind"] == *kind.resource().kind).unwrap();
    kind.parse(value).unwrap()
}

pub fn identity(epoch: u64) -> StoreIdentity {
    StoreIdentity { id: "store".into(), epoch }
}

pub fn instance(machine: MachineId, store: StoreIdentity) -> Instance {
    Instance {
        provider_id: format!("simulated:{}", machine.name).into(),
        owner: OwnerTags { store, cluster: "main".into(), machine },
        address: [10, 0, 0, 2].into(),
        created: Timestamp::UNIX_EPOCH,
        power: Power::Running { since: Timestamp::UNIX_EPOCH },
    }
}
