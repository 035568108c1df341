//! AWS, against moto.

use super::*;

fn peer() -> Peer {
    Peer {
        start: r#"MOTO_AMIS_PATH="$REPO/tests/peers/aws-images.json" "$PEERS/tools/bin/python" "$REPO/tests/peers/aws_server.py" -p 5555 > moto.out 2>&1 &
            until curl -s 127.0.0.1:5555/moto-api/ > /dev/null; do sleep 0.2; done; peer seed"#,
        view: r#"peer() { "$PEERS/tools/bin/python" "$REPO/tests/peers/aws.py" "$@"; }"#,
        secret: json!({ "aws_access_key_id": "testing", "aws_secret_access_key": PASSWORD }),
        site: json!({
            "provider": "aws",
            "access": { "secret": "cloud", "region": "us-east-2", "endpoint": "http://127.0.0.1:5555" },
            "template": { "ami": { "filters": [{ "name": "name", "values": ["debian"] }, { "name": "owner-id", "values": ["123456789012"] }] } },
            "zones": ["us-east-2a", "us-east-2b"],
            "machineTypes": [{ "name": "small", "id": "t3.small", "cpus": 2, "memoryMiB": 2048 }],
            "volumeTypes": [{ "name": "gp3" }],
            "networks": [{ "name": "vpc", "cidr": "10.184.1.0/24", "subnets": [{ "name": "nodes", "cidr": "10.184.1.0/24" }] }],
        }),
    }
}

#[test]
#[ignore = "needs the peers"]
fn aws_keeps_the_contract() {
    contract::holds(&peer().start());
}

#[test]
#[ignore = "needs the peers"]
fn aws_load_balancer_follows_a_rollout() {
    contract::load_balancer_follows_a_rollout(&peer().start());
}

#[test]
#[ignore = "needs the peers"]
fn aws_puts_a_public_load_balancer_in_front_of_the_users_own_security_groups() {
    let mut peer = peer();
    peer.site["template"]["securityGroups"] =
        json!([{ "filters": [{ "name": "tag:Name", "values": ["web"] }] }]);
    let cloud = peer.start();
    let control_plane = json!({ "dedicated": true, "loadBalancer": "Public" });
    cloud.apply(&[with(&cluster(), "/spec/controlPlane", control_plane)], "");
    let name = cloud.settled_at(1).remove(0);
    let id = cloud.server(&name)["id"].take();
    eventually("it is a member", || cloud.listing()["balancers"][1]["members"] == json!([id]));

    let listing = cloud.listing();
    let balancer = &listing["balancers"][1];
    assert_eq!(balancer["public"], true);
    assert_eq!(balancer["subnetNames"], json!(["public-edge", "public-edge"]));
    let group = |ending: &str| {
        let mut groups = listing["securityGroups"].as_array().unwrap().iter();
        groups.find(|group| group["GroupName"].as_str().unwrap().ends_with(ending)).unwrap()
    };
    let (own, members, filter) = (group("web"), group("-control-plane"), group("-load-balancer"));
    assert_eq!(own["IpPermissions"], json!([]));
    assert_eq!(balancer["SecurityGroups"], json!([filter["GroupId"]]));
    assert_eq!(members["IpPermissions"][0]["UserIdGroupPairs"][0]["GroupId"], filter["GroupId"]);
    assert_eq!(filter["IpPermissions"][0]["IpRanges"][0]["CidrIp"], "0.0.0.0/0");

    cloud.host.run("stockman delete cluster/demo --purge --yes --timeout 3m");
    cloud.assert_bare();
}

#[test]
#[ignore = "needs the peers"]
fn aws_takes_openshifts_spec_and_its_user_data_makes_nodes() {
    let mut cloud = peer().start();
    cloud.apply(&[cluster()], "--wait");
    let by_name = |name: &str| json!({ "filters": [{ "name": "tag:Name", "values": [name] }] });
    let spec = json!({
        "kind": "AWSMachineProviderConfig",
        "ami": cloud.peer.site["template"]["ami"],
        "instanceType": "m5.large",
        "placement": { "region": "us-east-2", "availabilityZone": "us-east-2b" },
        "subnet": by_name("nodes"),
        "securityGroups": [by_name("web")],
        "tags": [{ "name": "team", "value": "a&b=<c>" }],
        "spotMarketOptions": {},
        "blockDevices": [{ "ebs": { "volumeSize": 77, "volumeType": "gp3", "encrypted": true } }],
        "loadBalancers": [{ "name": "api", "type": "network" }],
    });
    contract::refuses(
        &cloud,
        &spec,
        &[
            ("/instanceType", json!("m5.gigantic"), r#"no instance type "m5.gigantic""#),
            ("/ami", json!({ "id": "ami-00000000" }), "no ami with image-id=ami-00000000"),
            ("/ami/filters", json!([{ "name": "name", "values": ["debian"] }]), "anyone's image"),
            (
                "/placement/availabilityZone",
                json!("us-east-2c"),
                "no subnet with tag:Name=nodes, availability-zone=us-east-2c",
            ),
            ("/securityGroups", json!([by_name("none")]), "no security group with tag:Name=none"),
        ],
    );
    cloud.apply(&[machine("own", spec.clone())], "");
    cloud.settled_at(1);
    let (server, listing) = (cloud.server("own"), cloud.listing());
    assert_says(server["id"].as_str().unwrap(), &["aws:///us-east-2b/i-"]);
    assert_eq!(
        (&server["InstanceType"], &server["InstanceLifecycle"]),
        (&json!("m5.large"), &json!("spot"))
    );
    // They come in the order of their ids, which are random.
    let groups = server["NetworkInterfaces"][0]["Groups"].to_string();
    assert_says(&groups, &[r#""web""#, r#"-workers""#]);
    assert_eq!(listing["targets"][0], server["InstanceId"]);
    assert!(
        server["Tags"].as_array().unwrap().contains(&json!({ "Key": "team", "Value": "a&b=<c>" }))
    );
    assert!(
        listing["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|volume| volume["Size"] == 77 && volume["Encrypted"] == true)
    );
    cloud.host.run("stockman delete machine/own");
    contract::cloud_init_joins(&cloud);
    contract::adopts(&mut cloud, spec);
}

#[test]
#[ignore = "needs the peers"]
fn aws_asks_for_an_instances_role_only_when_its_site_says_so() {
    let cloud = peer().start();
    let service = r#"
from http.server import *
class Metadata(BaseHTTPRequestHandler):
    def do_GET(self):
        keys = b'{"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c", "Expiration": "2099-01-01T00:00:00Z"}'
        self.send_response(200 if self.command == "PUT" or self.headers["x-aws-ec2-metadata-token"] == "word" else 401)
        self.send_header("x-aws-ec2-metadata-token-ttl-seconds", "60")
        self.end_headers()
        self.wfile.write(keys if self.path.endswith("/word") else b"word")
    do_PUT = do_GET
HTTPServer(("127.0.0.1", 8169), Metadata).serve_forever()"#;
    cloud.host.write("metadata.py", service);
    cloud.host.kill_manager();
    cloud.host.run("/usr/bin/python3 metadata.py > metadata.log 2>&1 &");
    cloud.host.run("AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:8169 stockman up --empty");
    let mut site = with(&cloud.site("role"), "/spec/access/secret", Value::Null);
    cloud.apply(&[site.clone()], "");
    cloud.why_says("site/role", &["no AWS credentials were found"]);
    assert_eq!(cloud.host.run("cat metadata.log"), "");
    // It has never held a machine, so it can go although it cannot be listed.
    cloud.host.run("stockman delete site/role --timeout 1m");
    site["spec"]["access"]["instanceMetadata"] = json!(true);
    cloud.apply(&[site], "--wait");
    assert_says(&cloud.host.run("cat metadata.log"), &["security-credentials/word HTTP/1.1\" 200"]);
}

#[test]
#[ignore = "needs the peers"]
fn aws_keeps_the_servers_of_a_detached_cluster() {
    let cloud = peer().start();
    cloud.apply(&[cluster(), pool(1)], "");
    let name = cloud.settled_at(1).remove(0);
    cloud.boot(&name, "blank");
    cloud.apply(&[cluster(), pool(1)], "--wait");
    // The harness finds the machines' cgroups by their home's id.
    cloud.host.run("mkdir former; cp home/home.json former");
    cloud.host.run("stockman detach --to keys --yes --timeout 3m; cp -L home/programs/bin/kubectl .; stockman down --yes");
    let server = cloud.server(&name);
    assert!(
        server["on"] == true && server["Tags"].to_string().contains("stockman:detached:"),
        "{server}"
    );
    let listing = cloud.listing();
    let groups = listing["securityGroups"].as_array().unwrap().iter();
    let released = groups.filter(|group| group["Tags"].to_string().contains("stockman:detached:"));
    assert_eq!(released.count(), 2, "{}", listing["securityGroups"]);
    cloud.host.run(&format!(
        "./kubectl --kubeconfig keys/admin.conf wait --for=condition=Ready node/{name}"
    ));
}

#[test]
#[ignore = "needs the peers"]
fn aws_site_init_takes_flags_in_a_script_and_asks_at_a_terminal() {
    let cloud = peer().start();
    let host = &cloud.host;
    host.run("mkdir .aws");
    let keys = format!("aws_access_key_id = testing\r\naws_secret_access_key = {PASSWORD}");
    host.write(".aws/credentials", format!("[default]\r\n{keys}\r\n"));
    host.write(
        ".aws/config",
        "[default]\nregion = us-east-2\nendpoint_url = http://127.0.0.1:5555\n",
    );
    assert_says(
        &host.fails("stockman site init aws"),
        &[r#"--image: the account has 2; use one of: "debian-13", "debian""#],
    );
    let site = contract::site_init_passes_the_check(&cloud, "--image debian-13 --subnet nodes");
    assert_eq!(site["spec"]["zones"], json!(["us-east-2a", "us-east-2b"]));
    assert_eq!(site["spec"]["networks"][0]["subnets"][0]["cidr"], "10.184.1.0/24");
    assert_eq!(site["spec"]["machineTypes"][0]["id"], "m6i.large");

    // The image, the subnet, the manager, the zones, a search, the machine type and the volume types.
    let answers = ["2", "", "https://10.184.15.254:8443", "2", "t3.", "t3.medium", ""];
    host.write("answers", answers.join("\n") + "\n");
    let screen = host.run("script -qec 'stockman site init aws --name asked' /dev/null < answers");
    println!("{screen}");
    assert_says(&screen, &["Which subnet? [nodes]: ", "more; type a part of a name", "t3.2xlarge"]);
    let site = site_init::written_site_passes_the_check(&cloud, "asked", &screen);
    assert_eq!(site["spec"]["zones"], json!(["us-east-2b"]));
    assert_eq!(site["spec"]["template"]["ami"], json!({ "id": "ami-0000000000000000a" }));
    let size = json!({ "name": "t3-medium", "id": "t3.medium", "cpus": 2, "memoryMiB": 4096 });
    assert_eq!(site["spec"]["machineTypes"], json!([size]));
}
