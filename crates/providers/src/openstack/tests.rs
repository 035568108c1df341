//! What a mock cloud can show and a healthy one cannot. It answers only what these tests ask.

use super::*;
use crate::testing::{Call, machine_id, owner, serve, site, store, strings};

#[derive(Default)]
struct Project {
    servers: Vec<Value>,
    ports: Vec<Value>,
    volumes: Vec<Value>,
    attachments: Vec<Value>,
    is_cell_down: bool,
    deleted: Vec<String>,
}

fn owner_tag() -> String {
    Tagger::new(&site("openstack")).text(&owner("a"))
}

fn server(id: &str, address: &str) -> Value {
    json!({
        "id": id, "status": "ACTIVE", "addresses": { "nodes": [{ "addr": address }] },
        "metadata": { tags::OWNER: owner_tag(), owned_resources::ADDRESS: "10.9.0.2" },
    })
}

fn port(id: &str, server: &str) -> Value {
    json!({ "id": id, "tags": [owner_tag()], "device_id": server })
}

fn token(url: &str) -> Value {
    let service =
        |kind: &str| json!({ "type": kind, "endpoints": [{ "interface": "public", "url": url }] });
    let catalog = ["compute", "network", "volumev3"].map(service);
    json!({ "token": { "catalog": catalog, "expires_at": "2999-01-01T00:00:00Z", "project": { "id": "p" } } })
}

fn answer(project: &mut Project, call: Call) -> (u16, String) {
    let parts: Vec<&str> = call.path.split('?').next().unwrap().split('/').skip(1).collect();
    let find = |all: &[Value], key: &str, id: &str| all.iter().find(|one| one[key] == id).cloned();
    let minimal = |server: &Value| json!({ "id": server["id"], "status": "UNKNOWN" });
    let is_down = project.is_cell_down;
    let reply = match (call.method.as_str(), &parts[..]) {
        ("POST", ["v3", "auth", "tokens"]) => return (201, token(&call.url).to_string()),
        ("GET", ["servers"] | ["servers", "detail"]) if is_down => {
            let shown = project.servers.iter().filter(|_| !call.path.contains('?'));
            Some(json!({ "servers": shown.map(minimal).collect::<Value>() }))
        }
        ("GET", ["servers"] | ["servers", "detail"]) => Some(json!({ "servers": project.servers })),
        ("GET", ["servers", id]) => find(&project.servers, "id", id).map(|mut server| {
            server["os-extended-volumes:volumes_attached"] = json!(project.attachments);
            json!({ "server": if is_down { minimal(&server) } else { server } })
        }),
        ("GET", ["servers", _, _]) => Some(json!({ "volumeAttachments": project.attachments })),
        ("GET", ["servers", _, _, id]) => find(&project.attachments, "volumeId", id),
        ("GET", ["v2.0", "ports"]) => Some(json!({ "ports": project.ports })),
        ("GET", ["volumes", "detail"]) => Some(json!({ "volumes": project.volumes })),
        ("DELETE", ["servers", _, _, id]) => {
            project.attachments.retain(|attachment| attachment["volumeId"] != *id);
            Some(Value::Null)
        }
        ("DELETE", [.., id]) => {
            project.deleted.push((*id).to_owned());
            project.servers.retain(|server| server["id"] != *id);
            for attachment in std::mem::take(&mut project.attachments) {
                if attachment["delete_on_termination"] == true {
                    project.deleted.push(text(&attachment, "volumeId").to_owned());
                }
            }
            Some(Value::Null)
        }
        _ => None,
    };
    reply.map_or((404, String::new()), |reply| (200, reply.to_string()))
}

async fn start(project: Project) -> (Arc<Mutex<Project>>, OpenStack) {
    let project = Arc::new(Mutex::new(project));
    let url = serve(&project, answer).await;
    let auth = json!({ "auth_url": url, "application_credential_id": "id", "application_credential_secret": "secret" });
    let clouds = json!({ "clouds": { "ours": { "auth": auth } } }).to_string();
    let secret = strings([("clouds.yaml", clouds.as_str())]);
    (project, OpenStack::connect(&site("openstack"), &secret, &store()).await.unwrap())
}

#[tokio::test]
async fn a_server_in_a_cell_that_is_down_is_not_absent_and_keeps_its_ports() {
    for ports in [Vec::new(), vec![port("spare", ""), port("first", "s1")]] {
        let servers = vec![server("s1", "10.9.0.2")];
        let (project, cloud) = start(Project { servers, ports, ..Project::default() }).await;
        let instance = cloud.list().await.unwrap().remove(0);
        project.lock().is_cell_down = true;
        assert!(cloud.look_up(&machine_id("a")).await.unwrap_err().message.contains("cells"));
        cloud.delete(&instance).await.unwrap_err();
        cloud.delete(&tags::leaked_resources(owner("a"))).await.unwrap_err();
        assert!(project.lock().deleted.is_empty());
        project.lock().is_cell_down = false;
        assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap(), [instance]);
    }
}

#[tokio::test]
async fn a_server_that_lost_its_metadata_is_known_by_its_port() {
    let servers = vec![json!({ "id": "s1", "status": "ACTIVE", "metadata": {} })];
    let ports = vec![port("spare", ""), port("first", "s1")];
    let (project, cloud) = start(Project { servers, ports, ..Project::default() }).await;
    cloud.look_up(&machine_id("a")).await.unwrap_err();
    cloud.delete(&tags::leaked_resources(owner("a"))).await.unwrap_err();
    assert!(project.lock().deleted.is_empty());

    project.lock().servers.clear();
    cloud.delete(&tags::leaked_resources(owner("a"))).await.unwrap();
    assert_eq!(project.lock().deleted, ["spare", "first"]);
}

#[tokio::test]
async fn copies_of_a_server_and_of_its_volume_survive() {
    let mut noted = server("noted-copy", "10.9.0.7");
    noted["metadata"][foreign::SERVER_ID] = json!("s1");
    let servers = vec![noted, server("older-copy", "10.9.0.8")];
    let metadata = json!({ tags::OWNER: owner_tag(), "src_backup_id": "backup" });
    let volumes = vec![json!({ "id": "restored", "name": "a-root", "metadata": metadata })];
    let (project, cloud) = start(Project { servers, volumes, ..Project::default() }).await;
    let listed = cloud.list().await.unwrap();
    assert_eq!((listed.len(), listed[0].provider_id.as_str()), (1, "openstack:///older-copy"));
    assert!(cloud.delete(&listed[0]).await.unwrap_err().message.contains("may be a copy"));
    assert!(project.lock().deleted.is_empty());

    project.lock().servers.pop();
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_strangers_volume_is_detached_before_nova_can_delete_it() {
    let attached = |id: &str, device: &str| json!({ "volumeId": id, "device": device, "delete_on_termination": true });
    let (project, cloud) = start(Project {
        servers: vec![server("s1", "10.9.0.2")],
        volumes: vec![
            json!({ "id": "etcd", "name": "a-etcd", "metadata": { tags::OWNER: owner_tag() } }),
        ],
        attachments: vec![
            attached("root", "/dev/vda"),
            attached("etcd", "/dev/vdb"),
            attached("theirs", "/dev/vdc"),
        ],
        ..Project::default()
    })
    .await;
    cloud.delete(&cloud.list().await.unwrap()[0]).await.unwrap();
    assert_eq!(project.lock().deleted, ["s1", "root", "etcd"]);
}
