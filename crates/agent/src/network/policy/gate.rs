//! Lets a pod start only once the policies that existed before it are in the kernel.

use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::{Api, api::ListParams};
use stockman_disk as disk;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::{Instant, timeout},
};

use super::{
    plugin::{Answer, SOCKET},
    sandboxes::Sandbox,
    shared::{Programmed, Shared},
    view::{ObjectName, View},
};
use crate::{
    background::JobInputs,
    error::{Error, Result},
    kube_client,
};

const LIST_TIMEOUT: Duration = Duration::from_secs(3);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// A pod that would start closed waits this long for the view to catch up, so that its first
/// connections work. A static pod may never appear in the view.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// The kubelet tries again after a refusal.
const REFUSE_AFTER: Duration = Duration::from_secs(15);
const LONGEST_REQUEST: u64 = 4096;

/// A namespace's policies, each with its resource version.
type Versions = BTreeMap<ObjectName, String>;

#[derive(Debug, PartialEq)]
enum Readiness {
    Ready,
    /// The view has the namespace's policies and lacks the pod, which would start closed.
    PodUnlisted,
    Behind(String),
}

/// Runs until something fails.
pub async fn serve(inputs: JobInputs, shared: Arc<Shared>) -> Result<Infallible> {
    let socket = inputs.layout.path(SOCKET);
    if let Some(folder) = socket.parent() {
        fs_err::create_dir_all(folder)?;
        let private = std::os::unix::fs::PermissionsExt::from_mode(disk::PRIVATE);
        fs_err::set_permissions(folder, private)?;
    }
    disk::remove(&socket)?;
    let listener = UnixListener::bind(socket)?;
    loop {
        let (plugin, _) = listener.accept().await?;
        tokio::spawn(answer(plugin, inputs.clone(), shared.clone()));
    }
}

async fn answer(mut plugin: UnixStream, inputs: JobInputs, shared: Arc<Shared>) -> io::Result<()> {
    let mut request = Vec::new();
    (&mut plugin).take(LONGEST_REQUEST).read_to_end(&mut request).await?;
    let answer = admit(serde_json::from_slice(&request)?, &inputs, &shared).await;
    plugin.write_all(&serde_json::to_vec(&answer)?).await
}

async fn admit(sandbox: Sandbox, inputs: &JobInputs, shared: &Arc<Shared>) -> Answer {
    let started = Instant::now();
    let mut views = shared.view.subscribe();
    loop {
        // The kubelet can hear of a pod before the watch hears of a policy that was made just before it.
        let listed = list_policies(shared, &sandbox.pod.namespace).await;
        let listed = listed.map_err(|error| error.to_string());
        let judge = |view: &Option<View>| readiness(view.as_ref(), &listed, &sandbox);
        let is_ready = views.wait_for(|view| judge(view) == Readiness::Ready);
        let _ = timeout(LOOK_AGAIN_AFTER, is_ready).await;

        let may_start_closed = started.elapsed() > CATCH_UP_TIMEOUT;
        let readiness = judge(&views.borrow());
        let obstacle = match readiness {
            Readiness::Behind(cause) => cause,
            Readiness::PodUnlisted if !may_start_closed => continue,
            Readiness::PodUnlisted | Readiness::Ready => {
                let programmed = shared.program(inputs, Some(sandbox.clone())).await;
                match programmed.map_err(|error| error.to_string())? {
                    Programmed::Fully => return Ok(()),
                    Programmed::AddressContested if may_start_closed => return Ok(()),
                    Programmed::AddressContested | Programmed::NotYet => {
                        let _ = timeout(LOOK_AGAIN_AFTER, views.changed()).await;
                        "the agent has not yet listed the Nodes".to_owned()
                    }
                }
            }
        };
        if started.elapsed() > REFUSE_AFTER {
            return Err(obstacle);
        }
    }
}

async fn list_policies(shared: &Shared, namespace: &str) -> Result<Versions> {
    let client = kube_client::connect(&shared.kubeconfig).await?;
    let policies = Api::<NetworkPolicy>::namespaced(client, namespace);
    let listed = timeout(LIST_TIMEOUT, policies.list_metadata(&ListParams::default())).await;
    let mut versions = Versions::new();
    for policy in listed.or(Err(Error::ListTimedOut("NetworkPolicies")))?? {
        let name = ObjectName::of(&policy.metadata);
        versions.insert(name, policy.metadata.resource_version.unwrap_or_default());
    }
    Ok(versions)
}

fn readiness(
    view: Option<&View>,
    listed: &std::result::Result<Versions, String>,
    sandbox: &Sandbox,
) -> Readiness {
    let has_pod = view.is_some_and(|view| view.pod(&sandbox.pod, &sandbox.uid).is_some());
    let listed = match listed {
        Ok(listed) => listed,
        // The watches ran until after the pod was made, so it needs no API server to start again.
        Err(_) if has_pod => return Readiness::Ready,
        Err(cause) => return Readiness::Behind(format!("cannot list them: {cause}")),
    };
    let behind = || Readiness::Behind("the agent has not yet seen them; read its log".to_owned());
    let Some(view) = view else { return behind() };
    let seen = view.policies_in(&sandbox.pod.namespace);
    if !seen.map(|(name, policy)| (name, &policy.resource_version)).eq(listed) {
        behind()
    } else if has_pod || view.policies.is_empty() {
        Readiness::Ready
    } else {
        Readiness::PodUnlisted
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockman_api::agent::Identity;

    use super::*;
    use crate::{
        network::policy::{
            fixtures::{FakeNft, Scene, name, sandbox},
            plugin,
        },
        testing::{spawn, until},
    };

    #[test]
    fn a_pod_waits_for_the_view_unless_its_cluster_has_no_policy() {
        let mut scene = Scene::new();
        let pod = sandbox("a/web");
        let judge = |scene: &Scene, listed| readiness(Some(&scene.view), listed, &pod);
        let (none, away) = (Ok(Versions::new()), Err("away".to_owned()));
        assert!(matches!(readiness(None, &none, &pod), Readiness::Behind(_)));
        assert_eq!(judge(&scene, &none), Readiness::Ready);
        assert_eq!(judge(&scene, &away), Readiness::Behind("cannot list them: away".to_owned()));

        scene.policy("a/p", json!({}));
        let version = scene.view.policies[&name("a/p")].resource_version.clone();
        let same = Ok(Versions::from([(name("a/p"), version)]));
        let newer = Ok(Versions::from([(name("a/p"), "newer".to_owned())]));
        assert_eq!(judge(&scene, &same), Readiness::PodUnlisted);
        scene.pod("a/web", "here", &[]);
        assert_eq!(judge(&scene, &same), Readiness::Ready);
        assert_eq!(judge(&scene, &away), Readiness::Ready);
        assert!(matches!(judge(&scene, &newer), Readiness::Behind(_)));
        assert!(matches!(judge(&scene, &none), Readiness::Behind(_)));
    }

    #[tokio::test]
    async fn the_plugin_returns_only_once_a_policy_that_the_watch_missed_is_in_the_kernel() {
        let nft = FakeNft::new();
        let machine = &nft.machine;
        let mut scene = Scene::new();
        scene.pod("a/web", "node", &[]);
        let without_policy = scene.view.clone();
        scene.policy("a/p", json!({}));
        let version = &scene.view.policies[&name("a/p")].resource_version;
        let metadata = json!({ "namespace": "a", "name": "p", "resourceVersion": version });
        let list = json!({ "metadata": {}, "items": [{ "metadata": metadata }] }).to_string();
        let api_server = machine.serve(move |_| Some((200, list.clone().into()))).await;
        machine.issue_certificates(&machine.worker());
        let kubeconfig = machine.layout.config().kubeconfig(Identity::KubeProxy, &api_server.url());
        let shared = Arc::new(Shared::new(kubeconfig.unwrap()));
        shared.view.send_replace(Some(without_policy));
        let controls = machine.job_inputs(machine.worker());
        controls.peers.send_replace(Some(BTreeMap::new()));
        let _gate = spawn(serve(controls.inputs.clone(), shared.clone()));

        machine.write("/run/cni-leases/stockman/10.1.0.2", "a/web\r\neth0");
        let start = || {
            let layout = machine.layout.clone();
            let config = serde_json::json!({ "prevResult": { "ips": [] } });
            tokio::task::spawn_blocking(move || plugin::add(&layout, &config, &sandbox("a/web")))
        };
        let starting = start();
        let path = "/apis/networking.k8s.io/v1/namespaces/a/networkpolicies";
        until(|| api_server.received(path).len() > 1).await;
        assert!(!starting.is_finished());
        shared.view.send_replace(Some(scene.view.clone()));
        assert_eq!(starting.await.unwrap().unwrap(), json!({ "ips": [] }));
        assert!(nft.take_scripts().contains("ct reply ip saddr 10.1.0.2/32 drop"));

        nft.refuse("table");
        machine.write("/run/cni-leases/stockman/10.1.0.3", "a/web\r\neth0");
        assert_eq!(start().await.unwrap().unwrap_err().to_string(), "nft: refused");
    }
}
