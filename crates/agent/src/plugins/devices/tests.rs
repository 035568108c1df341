use serde_json::json;
use stockman_api::{Digest, agent::Identity};
use tonic::Code;

use super::{messages::*, serve};
use crate::testing::{
    Answer, Received, SimulatedKubelet, SimulatedMachine, field, spawn, until, worker_role,
};

const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

/// It has the claim `claim`, and every slice exists already.
fn api_server(request: &Received) -> Answer {
    let result = |driver| json!({ "request": "gpu/big", "driver": driver, "pool": "node", "device": "gpu-0" });
    let allocation =
        json!({ "devices": { "results": [result("other.test"), result("gpu.test")] } });
    let (status, body) = match (request.method.as_str(), request.path.rsplit('/').next()?) {
        _ if request.is_watch => return None,
        ("POST", _) => {
            (409, json!({ "status": "Failure", "reason": "AlreadyExists", "code": 409 }))
        }
        (_, "resourceslices") => {
            (200, json!({ "metadata": { "resourceVersion": "1" }, "items": [] }))
        }
        (_, "claim") => {
            (200, json!({ "metadata": { "uid": "1" }, "status": { "allocation": allocation } }))
        }
        _ => (200, json!({ "metadata": { "uid": "node-uid" } })),
    };
    Some((status, body.to_string().into()))
}

#[tokio::test]
async fn devices_are_published_described_and_handed_to_their_claims() {
    let machine = SimulatedMachine::new();
    let api_server = machine.serve(api_server).await;
    machine.issue_certificates(&machine.worker());
    let kubeconfig = machine.layout.config().kubeconfig(Identity::KubeletClient, &api_server.url());
    let groups = json!([
        { "name": "gpu", "driver": "gpu.test", "paths": ["/dev/gpu{index}"] },
        { "name": "toy", "driver": "gpu.test" },
        { "name": "nic", "driver": "nic.test" },
    ]);
    let job = machine.job_inputs(machine.worker());
    let _driver =
        spawn(serve(job.inputs, kubeconfig.unwrap(), serde_json::from_value(groups).unwrap()));

    let patches = || api_server.received(&format!("{SLICES}/node-gpu.test"));
    until(|| patches().len() == 1).await;
    assert_eq!(patches()[0].json()["metadata"]["ownerReferences"][0]["uid"], "node-uid");
    job.node_config.send_modify(|node_config| worker_role(node_config).marks.push("fast".into()));
    until(|| patches().len() == 2).await;
    assert!(patches()[1].json().to_string().contains("/fast"));

    let id = Digest::of("gpu.test").suffix();
    let spec = machine.read_json(&format!("/var/run/cdi/stockman-{id}.json"));
    let edits =
        json!({ "env": ["STOCKMAN_DEVICE_GPU_0=gpu-0"], "deviceNodes": [{ "path": "/dev/gpu0" }] });
    assert_eq!(spec["devices"][0]["containerEdits"], edits);
    assert_eq!(spec["devices"][1]["containerEdits"]["deviceNodes"][0]["hostPath"], "/dev/null");
    assert_eq!(spec["devices"].get(2), None);

    let kubelet = SimulatedKubelet::connect(&machine, &id).await;
    kubelet.assert_registers("DRAPlugin", "gpu.test", "v1.DRAPlugin").await;
    let claim = |uid| field(1, [field(1, "shop"), field(2, uid), field(3, "claim")].concat());
    let answer = |uid, answer: Vec<u8>| field(1, [field(1, uid), field(2, answer)].concat());
    let cdi_id = format!("stockman.dev/d{id}=gpu-0");
    let device = [field(1, "gpu"), field(2, "node"), field(3, "gpu-0"), field(4, cdi_id)].concat();
    let expected =
        [answer("1", field(1, device)), answer("2", field(2, "the claim has been replaced"))];
    let prepared = kubelet.call(PREPARE, [claim("1"), claim("2")].concat()).await;
    assert_eq!(prepared.unwrap(), expected.concat());
    assert_eq!(kubelet.call(UNPREPARE, claim("1")).await.unwrap(), field(1, field(1, "1")));
    let unknown = kubelet.call("/csi.v1.Node/NodeGetInfo", Vec::new()).await;
    assert_eq!(unknown.unwrap_err().code(), Code::Unimplemented);
}
