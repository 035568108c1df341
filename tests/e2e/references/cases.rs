//! Seeded cases: a few Nodes with their pods and devices, and one pod to place.
//!
//! Each has a namespace and topology keys of its own, so that all can share one cluster. In most, only
//! the first Node is open, so that the scheduler's verdict is about that one.

use serde_json::{Value, json};

const DRIVER: &str = "gpu.example.com";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const SELECTORS: [&str; 9] = [
    "device.capacity[D].memory.compareTo(quantity('40Gi')) >= 0",
    "device.capacity[D].memory.isLessThan(quantity('42949672961'))",
    "device.attributes[D].model == 'A100'",
    "device.attributes[D].model.lowerAscii().matches('^[ah]1')",
    "device.attributes[D].firmware.isGreaterThan(semver('1.9.0'))",
    "has(device.attributes[D].link) && device.attributes[D].link",
    "cel.bind(own, device.attributes[D], own.numa == 1 || own.model in ['T4'])",
    "!('link' in device.attributes[D]) && !('x' in device.attributes['other.io'])",
    "device.attributes[D].?link.orValue(true)",
];

pub struct Case {
    pub name: String,
    pub objects: Vec<Value>,
    rng: fastrand::Rng,
}

fn cel(text: &str) -> Value {
    json!([{ "cel": { "expression": text.replace("[D]", &format!("['{DRIVER}']")) } }])
}

pub fn classes() -> Vec<Value> {
    let class = |name, selector| json!({ "apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": { "name": name }, "spec": { "selectors": cel(selector) } });
    vec![class("any", "device.driver.startsWith('gpu.')"), class("large", SELECTORS[0])]
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let mut case = Self {
            name: format!("case-{seed}"),
            objects: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        };
        case.add("v1", "Namespace", &case.name.clone(), json!({}));
        let (has_devices, all_open) = (case.one_in(3), case.one_in(4));
        for index in 0..case.rng.u8(1..=3) {
            case.node(&format!("{}-{index}", case.name), all_open || index == 0, has_devices);
        }
        case.subject(has_devices);
        case
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn pick<const N: usize>(&mut self, among: [&'static str; N]) -> &'static str {
        self.rng.choice(among).unwrap()
    }

    fn key(&self, level: &str) -> String {
        format!("{level}-{}", self.name)
    }

    fn add(&mut self, version: &str, kind: &str, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"], object["metadata"]["name"]) =
            (json!(version), json!(kind), json!(name));
        if kind == "Pod" || kind.ends_with("Claim") {
            object["metadata"]["namespace"] = json!(self.name);
        }
        self.objects.push(object);
    }

    fn node(&mut self, name: &str, is_open: bool, has_devices: bool) {
        let mut labels =
            json!({ "case": self.name, self.key("host"): name, "cores": self.pick(["2", "8"]) });
        if !self.one_in(8) {
            labels[self.key("zone")] = json!(self.pick(["a", "b"]));
        }
        let effect = self.pick(["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        let taints = self
            .one_in(5)
            .then(|| json!([{ "key": "team", "value": self.pick(["", "x"]), "effect": effect }]));
        let size = json!({ "cpu": self.pick(["2", "4", "8"]), "memory": self.pick(["4Gi", "8G"]), "pods": self.pick(["2", "9", "9", "9"]), "example.com/fpga": self.pick(["0", "2"]) });
        let node = json!({ "metadata": { "labels": labels }, "spec": { "taints": taints, "unschedulable": !is_open }, "status": { "allocatable": size } });
        self.add("v1", "Node", name, node);
        for index in 0..self.rng.u8(..3) {
            let mut pod = self.pod();
            pod["spec"]["nodeName"] = json!(name);
            self.add("v1", "Pod", &format!("{name}-{index}"), pod);
        }
        if has_devices {
            self.devices(name);
        }
    }

    fn devices(&mut self, node: &str) {
        let device = |index: u8| {
            let mut attributes = json!({ "model": { "string": self.pick(["A100", "H100", "T4"]) }, "numa": { "int": self.rng.u8(..2) }, "firmware": { "version": self.pick(["1.8.0", "1.10.0"]) } });
            if self.one_in(2) {
                attributes["link"] = json!({ "bool": self.rng.bool() });
            }
            json!({ "name": format!("gpu-{index}"), "attributes": attributes, "capacity": { "memory": { "value": self.pick(["16Gi", "40Gi", "80Gi"]) } } })
        };
        let mut devices: Vec<Value> = (0..5).map(device).collect();
        devices.truncate(self.rng.usize(1..=5));
        let spec = json!({ "driver": DRIVER, "nodeName": node, "pool": { "name": node, "resourceSliceCount": 1 }, "devices": devices });
        self.add("resource.k8s.io/v1", "ResourceSlice", node, json!({ "spec": spec }));
        if self.one_in(3) {
            let there = json!({ "nodeSelectorTerms": [{ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] }] });
            let held = json!({ "nodeSelector": there, "devices": { "results": [{ "request": "r", "driver": DRIVER, "pool": node, "device": "gpu-0" }] } });
            let claim = json!({ "spec": { "devices": { "requests": [{ "name": "r", "exactly": { "deviceClassName": "any" } }] } }, "status": { "allocation": held } });
            self.add("resource.k8s.io/v1", "ResourceClaim", node, claim);
        }
    }

    fn container(&mut self, name: &str) -> Value {
        let requests = json!({ "cpu": self.pick(["0", "100m", "0.5", "1", "1500m"]), "memory": self.pick(["0", "512Mi", "1G", "2Gi"]) });
        let mut container =
            json!({ "name": name, "image": "none", "resources": { "requests": requests } });
        if self.one_in(12) {
            container["resources"]["limits"] = json!({ "example.com/fpga": self.pick(["1", "2"]) });
        }
        if name == "main" && self.one_in(3) {
            container["ports"] = json!([{ "containerPort": 80, "hostPort": 80, "protocol": self.pick(["TCP", "TCP", "UDP"]), "hostIP": self.pick(["", "10.0.0.1", "10.0.0.2"]) }]);
        }
        container
    }

    fn term(&mut self) -> Value {
        let (level, operator) = (self.pick(["zone", "host"]), self.pick(["In", "In", "NotIn"]));
        json!({ "topologyKey": self.key(level), "labelSelector": { "matchExpressions": [{ "key": "app", "operator": operator, "values": [self.pick(["web", "db"])] }] } })
    }

    fn pod(&mut self) -> Value {
        let mut spec = json!({ "containers": [self.container("main")] });
        if self.one_in(5) {
            spec["initContainers"] = json!([self.container("first"), self.container("second")]);
            spec["initContainers"][self.rng.usize(..2)]["restartPolicy"] =
                json!(self.rng.bool().then_some("Always"));
        }
        if self.one_in(7) {
            spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([self.term()]);
        }
        json!({ "metadata": { "labels": { "app": self.pick(["web", "db"]) } }, "spec": spec })
    }

    fn in_zone(&mut self) -> Value {
        json!({ "key": self.key("zone"), "operator": "In", "values": [self.pick(["a", "b"])] })
    }

    fn subject(&mut self, has_devices: bool) {
        let mut pod = self.pod();
        let spec = &mut pod["spec"];
        spec["nodeSelector"] = json!({ "case": self.name });
        if self.one_in(2) {
            let (operator, value) =
                self.rng.choice([("Exists", ""), ("Equal", ""), ("Equal", "x")]).unwrap();
            spec["tolerations"] = json!([{ "key": "team", "operator": operator, "value": value, "effect": self.pick(["", "NoSchedule"]) }]);
        }
        if self.one_in(5) {
            let cores = json!({ "key": "cores", "operator": self.pick(["Gt", "Lt", "NotIn"]), "values": [self.pick(["2", "4"])] });
            let terms = [
                json!({ "matchExpressions": [self.in_zone()] }),
                json!({ "matchExpressions": [cores] }),
            ];
            spec["affinity"]["nodeAffinity"][REQUIRED] =
                json!({ "nodeSelectorTerms": terms[self.rng.usize(..2)..] });
        }
        if self.one_in(6) {
            spec["affinity"]["podAffinity"][REQUIRED] =
                (0..self.rng.u8(1..=2)).map(|_| self.term()).collect();
        }
        if self.one_in(4) {
            let mut spread = self.term();
            let rest = json!({ "maxSkew": self.rng.u8(1..=2), "whenUnsatisfiable": "DoNotSchedule", "minDomains": self.rng.u8(1..=3), "nodeAffinityPolicy": self.pick(["Honor", "Ignore"]), "nodeTaintsPolicy": self.pick(["Honor", "Ignore"]) });
            spread.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
            spec["topologySpreadConstraints"] = json!([spread]);
        }
        if self.one_in(7) {
            self.volume();
            spec["volumes"] =
                json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
        }
        if has_devices {
            spec["resourceClaims"] = (0..1 + u8::from(self.one_in(4)))
                .map(|index| self.claim(&format!("claim-{index}")))
                .collect();
        }
        self.add("v1", "Pod", "subject", pod);
    }

    /// One that exists in a zone, or a class that can make it there.
    fn volume(&mut self) {
        let (name, zone) = (self.name.clone(), self.in_zone());
        let mut claim = json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } } });
        if self.one_in(2) {
            let reach =
                json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [zone] }] } });
            let spec = json!({ "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Gi" }, "csi": { "driver": "disks", "volumeHandle": name }, "nodeAffinity": reach });
            self.add("v1", "PersistentVolume", &name, json!({ "spec": spec }));
            (claim["spec"]["volumeName"], claim["metadata"]["annotations"]) =
                (json!(name), json!({ "pv.kubernetes.io/bind-completed": "yes" }));
        } else {
            let zones = json!([{ "matchLabelExpressions": [{ "key": zone["key"], "values": zone["values"] }] }]);
            self.add("storage.k8s.io/v1", "StorageClass", &name, json!({ "provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": zones }));
            claim["spec"]["storageClassName"] = json!(name);
        }
        self.add("v1", "PersistentVolumeClaim", "data", claim);
    }

    fn request(&mut self) -> Value {
        let mut request = json!({ "deviceClassName": self.pick(["any", "any", "large"]) });
        match self.rng.u8(..8) {
            0 => request["allocationMode"] = json!("All"),
            1 | 2 => request["count"] = json!(2),
            _ => {}
        }
        if !self.one_in(3) {
            request["selectors"] = cel(self.pick(SELECTORS));
        }
        request
    }

    fn claim(&mut self, name: &str) -> Value {
        let mut devices = json!({ "requests": [{ "name": "one", "exactly": self.request() }] });
        if self.one_in(3) {
            let mut choices = [self.request(), self.request()];
            (choices[0]["name"], choices[1]["name"]) = (json!("best"), json!("other"));
            // The scheduler of 1.34 goes on there with the first choice's devices. Later ones do not.
            choices[1].as_object_mut().unwrap().remove("allocationMode");
            devices["requests"]
                .as_array_mut()
                .unwrap()
                .push(json!({ "name": "two", "firstAvailable": choices }));
        }
        if self.one_in(3) {
            devices["constraints"] =
                json!([{ "matchAttribute": format!("{DRIVER}/{}", self.pick(["numa", "link"])) }]);
        }
        self.add(
            "resource.k8s.io/v1",
            "ResourceClaim",
            name,
            json!({ "spec": { "devices": devices } }),
        );
        json!({ "name": name, "resourceClaimName": name })
    }
}
