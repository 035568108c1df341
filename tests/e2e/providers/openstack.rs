//! OpenStack, against real services with a fake hypervisor.

use super::*;

const NEUTRON: &str = "http://127.0.0.1:9696/v2.0";
const NOVA: &str = "http://127.0.0.1:8774/v2.1";
const KEYSTONE: &str = "http://127.0.0.1:5000/v3";

fn clouds(auth: Value) -> Value {
    let mut cloud = json!({ "auth": auth, "region_name": "RegionOne" });
    cloud["auth"]["auth_url"] = json!(KEYSTONE);
    json!({ "clouds.yaml": json!({ "clouds": { "ours": cloud } }).to_string() })
}

fn peer() -> Peer {
    let subnet =
        json!({ "name": "nodes", "cidr": "10.184.1.0/24", "endpoints": "10.184.1.248/30" });
    Peer {
        start: r#"env -u PYTHONDONTWRITEBYTECODE "$PEERS/openstack/bin/python" "$REPO/tests/peers/openstack/start.py" openstack; peer seed"#,
        view: r#"peer() { /usr/bin/python3 "$REPO/tests/peers/openstack.py" "$@"; }"#,
        secret: clouds(
            json!({ "username": "demo", "password": PASSWORD, "project_name": "demo", "user_domain_name": "Default" }),
        ),
        site: json!({
            "provider": "openstack",
            "access": { "secret": "cloud" },
            "template": { "image": "debian", "trunk": true, "rootVolume": { "diskSize": 1 }, "serverGroupName": "workers" },
            "zones": ["az0", "az1", "az2"],
            "machineTypes": [{ "name": "small", "id": "m1.small", "cpus": 1, "memoryMiB": 2048 }],
            "volumeTypes": [{ "name": "standard" }],
            "networks": [{ "name": "nodes", "cidr": "10.184.1.0/24", "subnets": [subnet] }],
        }),
    }
}

impl Cloud {
    #[track_caller]
    fn call(&self, user: &str, method: &str, url: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { format!("'{body}'") };
        self.shell(&format!("peer {user} {method} '{url}' {body}")).parse().unwrap()
    }

    fn id_of(&self, collection: &str, name: &str) -> String {
        let found =
            self.call("demo", "GET", &format!("{NEUTRON}/{collection}?name={name}"), Value::Null);
        found[collection.replace('-', "_")][0]["id"].as_str().unwrap().to_owned()
    }

    fn part(&self, kind: &str, name: &str) -> Value {
        self.listing()[kind]
            .as_array()
            .unwrap()
            .iter()
            .find(|own| own["name"] == name)
            .cloned()
            .unwrap_or_default()
    }
}

#[track_caller]
fn assert_holds(found: &Value, expected: Value) {
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(found.pointer(pointer), Some(value), "{pointer} of {found}");
    }
}

#[test]
#[ignore = "needs the peers"]
fn openstack_keeps_the_contract() {
    contract::holds(&peer().start());
}

#[test]
#[ignore = "needs the peers"]
fn openstack_makes_what_each_field_asks_and_its_user_data_makes_nodes() {
    let mut cloud = peer().start();
    // From here on by an application credential.
    let user =
        cloud.call("admin", "GET", &format!("{KEYSTONE}/users?name=demo"), Value::Null)["users"][0]
            ["id"]
            .take();
    let url = format!("{KEYSTONE}/users/{}/application_credentials", user.as_str().unwrap());
    let made = cloud.call(
        "demo",
        "POST",
        &url,
        json!({ "application_credential": { "name": "fleet", "secret": "own" } }),
    );
    let files = clouds(
        json!({ "application_credential_id": made["application_credential"]["id"], "application_credential_secret": "own" }),
    );
    cloud.apply(&[cloud.secret(&files), cluster()], "--wait");

    let public = cloud.id_of("networks", "public");
    let floating = cloud.call(
        "demo",
        "POST",
        &format!("{NEUTRON}/floatingips"),
        json!({ "floatingip": { "floating_network_id": public } }),
    );
    cloud.at_first = cloud.listing();
    every_field(&cloud, &floating["floatingip"]["floating_ip_address"]);
    mistakes_and_shortages(&cloud);
    published_manifests(&cloud);
    control_plane_may_hold_its_endpoint(&cloud);

    // Credentials for another project would show none of the machines.
    let other =
        clouds(json!({ "username": "admin", "password": "admin", "project_name": "admin" }));
    cloud.apply(&[cloud.secret(&other)], "");
    cloud.why_says("site/cloud", &["its credentials now lead to project"]);
    cloud.apply(&[cloud.secret(&files)], "");
    cloud.why_says("site/cloud", &["ready"]);
    contract::cloud_init_joins(&cloud);
}

fn every_field(cloud: &Cloud, floating: &Value) {
    let (storage, ssh, web) = (
        cloud.id_of("networks", "storage"),
        cloud.id_of("security-groups", "ssh"),
        cloud.id_of("security-groups", "web"),
    );
    let [nodes, a, b] =
        ["nodes", "storage-a", "storage-b"].map(|name| cloud.id_of("subnets", name));
    let spec = json!({
        "kind": "OpenstackProviderSpec", "flavor": "m1.small", "availabilityZone": "az1", "keyName": "ops", "configDrive": true,
        "serverMetadata": { "team": "web", "Empty": "" }, "tags": ["shop"], "serverGroupName": "spread", "trunk": true,
        "floatingIP": floating, "primarySubnet": nodes,
        "securityGroups": [{ "filter": { "name": "web" } }],
        "networks": [
            { "filter": { "name": "storage" }, "portSecurity": false, "portTags": ["disks"], "subnets": [{ "UUID": a }, { "filter": { "cidr": "10.10.2.0/24" } }] },
            { "fixedIp": "10.184.1.77", "vnicType": "normal", "subnets": [{ "filter": { "name": "nodes", "enableDhcp": true }, "portTags": ["main"] }] },
        ],
        "ports": [{
            "networkID": storage, "nameSuffix": "extra", "description": "for backups", "adminStateUp": false, "macAddress": "fa:16:3e:00:00:01",
            "fixedIPs": [{ "subnetID": b, "ipAddress": "10.10.2.99" }], "securityGroups": [ssh], "tags": ["backups"], "trunk": false,
            "allowedAddressPairs": [{ "ipAddress": "10.10.2.100", "macAddress": "fa:16:3e:00:00:02" }],
        }],
        "rootVolume": { "sourceUUID": "debian", "diskSize": 2, "volumeType": "fast", "availabilityZone": "az2" },
        "additionalBlockDevices": [
            { "name": "etcd", "sizeGiB": 3, "storage": { "type": "Volume", "volume": { "type": "standard" } } },
            { "name": "scratch", "sizeGiB": 1, "storage": { "type": "Local" } },
        ],
    });
    cloud.apply(&[machine("own", spec)], "");
    cloud.settled_at(1);
    let server = cloud.server("own");
    let group = cloud.call("demo", "GET", &format!("{NOVA}/os-server-groups"), Value::Null)["server_groups"][0].take();
    assert_holds(
        &group,
        json!({ "/name": "spread", "/policy": "soft-anti-affinity", "/members/0": server["id"].as_str().unwrap()[13..] }),
    );
    assert_holds(
        &server,
        json!({
            "/flavor/original_name": "m1.small", "/OS-EXT-AZ:availability_zone": "az1", "/key_name": "ops", "/config_drive": "True",
            "/metadata/team": "web", "/metadata/Empty": "", "/tags/0": "shop", "/os-extended-volumes:volumes_attached/1/delete_on_termination": true,
        }),
    );
    let (both, main, extra) = (
        cloud.part("ports", "own-0"),
        cloud.part("ports", "own-1"),
        cloud.part("ports", "own-extra"),
    );
    assert_holds(
        &both,
        json!({ "/port_security_enabled": false, "/security_groups": [], "/description": "" }),
    );
    assert_says(&both.to_string(), &[&a, &b, r#""disks""#, r#""shop""#]);
    assert_holds(
        &main,
        json!({ "/fixed_ips/0/ip_address": "10.184.1.77", "/security_groups": [web], "/binding:vnic_type": "normal" }),
    );
    assert_says(&main["tags"].to_string(), &[r#""main""#]);
    assert_holds(
        &extra,
        json!({
            "/description": "for backups", "/admin_state_up": false, "/mac_address": "fa:16:3e:00:00:01", "/security_groups": [ssh],
            "/fixed_ips": [{ "subnet_id": b, "ip_address": "10.10.2.99" }],
            "/allowed_address_pairs": [{ "ip_address": "10.10.2.100", "mac_address": "fa:16:3e:00:00:02" }],
        }),
    );
    assert_holds(&cloud.part("trunks", "own-1"), json!({ "/port_id": main["id"] }));
    assert_eq!(
        (cloud.part("trunks", "own-extra"), &cloud.listing()["floatingips"][0]["port_id"]),
        (Value::Null, &main["id"])
    );
    assert_holds(
        &cloud.part("volumes", "own-root"),
        json!({ "/size": 2, "/volume_type": "fast", "/availability_zone": "az2", "/volume_image_metadata/image_name": "debian" }),
    );
    assert_holds(
        &cloud.part("volumes", "own-etcd"),
        json!({ "/size": 3, "/volume_type": "standard", "/availability_zone": "az1", "/status": "in-use" }),
    );
    assert_eq!(cloud.machines()[0]["status"]["addresses"][0]["address"], "10.184.1.77");
    cloud.host.run("stockman delete machine/own --timeout 3m");
    cloud.assert_clean();
}

fn mistakes_and_shortages(cloud: &Cloud) {
    let good = json!({ "flavor": "m1.small", "image": "debian", "networks": [{ "filter": { "name": "nodes" } }], "trunk": true, "rootVolume": { "diskSize": 1 } });
    contract::refuses(
        cloud,
        &good,
        &[
            ("/flavor", json!("m1.smal"), r#"did you mean "m1.small"?"#),
            ("/image", json!("ubuntu"), r#"no image "ubuntu""#),
            ("/availabilityZone", json!("moon"), r#"no zone "moon""#),
            ("/networks", json!([{ "filter": {} }]), "no uuid, name or filter"),
            // Nova finds this one only after the port and the volume have been made.
            ("/tags", json!(["a".repeat(70)]), "Nova: Invalid input"),
        ],
    );
    cloud.apply(&[machine("short", with(&good, "/flavor", json!("m1.huge")))], "");
    cloud.why_says("machine/short", &["No valid host was found"]);
    cloud.host.run("stockman delete machine/short --timeout 3m");

    let project = cloud.listing()["servers"][0]["tenant_id"].as_str().unwrap().to_owned();
    let limit = |servers: i32| {
        cloud.call(
            "admin",
            "PUT",
            &format!("{NOVA}/os-quota-sets/{project}"),
            json!({ "quota_set": { "instances": servers } }),
        )
    };
    limit(1);
    assert_says(
        &cloud.host.fails("stockman site check cloud >&2"),
        &["FAIL  quota: all 1 servers are in use"],
    );
    cloud.apply(&[machine("short", good)], "");
    cloud.why_says("machine/short", &["Quota exceeded for instances"]);
    cloud.host.run("stockman delete machine/short --timeout 3m");
    limit(100);
    cloud.assert_clean();
}

fn published_manifests(cloud: &Cloud) {
    let group = cloud.call("demo", "GET", &format!("{NOVA}/os-server-groups"), Value::Null)["server_groups"][0]["id"].take();
    let [nodes, a, b] =
        ["nodes", "storage-a", "storage-b"].map(|name| cloud.id_of("subnets", name));
    let (storage, id) = (cloud.id_of("networks", "storage"), |end: &str| {
        format!("00000000-0000-4000-8000-0000000000{end}")
    });
    // The fake hypervisor has no devices for `direct` ports.
    let changes = [
        (&*id("09"), group.as_str().unwrap()),
        (&id("10"), &nodes),
        (&id("11"), &storage),
        (&id("12"), &a),
        (&id("13"), &storage),
        (&id("14"), &b),
        ("m1.xlarge", "m1.small"),
        ("image: rhcos", "image: debian"),
        ("name: demo-x7k2p-worker\n", "name: web\n"),
        ("Zone: nova", "Zone: az0"),
        ("vnicType: direct", "vnicType: normal"),
    ];
    let Some(manifest) = published("machineset-openstack-sriov.yaml", &changes) else { return };
    cloud.host.write("published.yaml", manifest);
    cloud.host.run("stockman apply -f published.yaml");
    let name = &cloud.settled_at(1)[0];
    assert_holds(
        &cloud.part("ports", &format!("{name}-uplink")),
        json!({ "/fixed_ips/0/subnet_id": b, "/port_security_enabled": false }),
    );
    cloud.host.run("stockman delete -f published.yaml");
    cloud.settled_at(0);
}

/// Its machine never boots here.
fn control_plane_may_hold_its_endpoint(cloud: &Cloud) {
    let spec = json!({ "site": "cloud", "version": "1.34", "controlPlane": { "dedicated": true } });
    cloud.apply(&[with(&object("Cluster", "own", spec), "/metadata/namespace", json!("own"))], "");
    let name = &cloud.settled_at(1)[0];
    let endpoint = cloud.host.json("stockman get cluster/own -o json")["status"]["foundation"]["endpoint"]["host"].take();
    assert_holds(
        &cloud.part("ports", &format!("{name}-0")),
        json!({ "/allowed_address_pairs/0/ip_address": endpoint }),
    );
    assert_eq!(cloud.server(name)["OS-EXT-AZ:availability_zone"], "az0");
    cloud.host.run("stockman delete cluster/own --yes --timeout 3m");
}
