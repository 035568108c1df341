//! A simulated vCenter. It has one object of each kind but virtual machines, named after the kind.

use std::sync::Arc;

use parking_lot::Mutex;
use stockman_api::StringMap;

use super::{
    devices::DEVICES,
    session::VSphere,
    virtual_machine::{ADDRESS, CLONED_UUID, POWER},
};
use crate::cloud::xml::{Element, Paths, leaf, parse};
use crate::{
    Result,
    cloud::{Connect, tags::Tagger},
    testing::{Call, owner, serve, site, store, strings},
};

pub const TAG: &str = "urn:vmomi:InventoryServiceTag:1:GLOBAL";
pub const ROOT_DISK: &str = "[ds] a/a.vmdk";

#[derive(Clone)]
pub struct Vm {
    pub id: &'static str,
    pub name: &'static str,
    pub uuid: &'static str,
    pub instance_uuid: &'static str,
    pub settings: StringMap,
    /// Each one's key and file.
    pub disks: Vec<(u32, &'static str)>,
    pub has_snapshot: bool,
    pub is_readable: bool,
    pub is_on: bool,
    /// An OVA's, which cloud-init up to 24.4 reads in place of `guestinfo`.
    pub has_vapp_settings: bool,
}

#[derive(Default)]
pub struct VCenter {
    pub machines: Vec<Vm>,
    pub destroyed_files: Vec<&'static str>,
    pub is_logged_in: bool,
    /// What powering on fails with.
    pub boot_fault: Option<&'static str>,
    pub requests: Vec<Element>,
    /// The members of its one group, `rack`. An edit replaces them all.
    pub group: Vec<String>,
    /// Each tag that was attached, with its machine.
    pub tagged: Vec<String>,
    pub has_rest_session: bool,
}

/// Machine `a`'s, finished and off.
pub fn original() -> Vm {
    let mut settings = Tagger::new(&site("vsphere")).pairs(&owner("a"));
    settings.extend(strings([(ADDRESS, "10.9.0.2"), (CLONED_UUID, "bios-1")]));
    Vm {
        id: "vm-1",
        name: "a",
        uuid: "bios-1",
        instance_uuid: "uid-a",
        settings,
        disks: vec![(2000, ROOT_DISK)],
        has_snapshot: false,
        is_readable: true,
        is_on: false,
        has_vapp_settings: true,
    }
}

pub fn template() -> Vm {
    Vm {
        id: "vm-0",
        name: "debian",
        uuid: "bios-0",
        instance_uuid: "template",
        settings: StringMap::new(),
        ..original()
    }
}

pub async fn connect(vcenter: &Arc<Mutex<VCenter>>, password: &str) -> Result<VSphere> {
    let mut site = site("vsphere");
    site.spec.access.endpoint = Some(serve(vcenter, VCenter::answer).await);
    // OpenShift's Secret has a login for each vCenter.
    let secret = strings([
        ("10.0.0.1.username", "other"),
        ("10.0.0.1.password", "another's"),
        ("127.0.0.1.username", "user"),
        ("127.0.0.1.password", password),
    ]);
    VSphere::connect(&site, &secret, &store()).await
}

fn reference(name: &str, kind: &str, id: &str) -> String {
    format!(r#"<{name} type="{kind}">{id}</{name}>"#)
}

fn object(kind: &str, id: &str, properties: &[(&str, String)]) -> String {
    // Every value has a `type`, so that any can be read as a reference.
    let property = |(name, value): &(&str, String)| {
        format!("<propSet><name>{name}</name>{}</propSet>", reference("val", "Part", value))
    };
    let properties: String = properties.iter().map(property).collect();
    format!("<objects>{}{properties}</objects>", reference("obj", kind, id))
}

fn envelope(body: &str) -> String {
    let xsi = "http://www.w3.org/2001/XMLSchema-instance";
    format!(r#"<Envelope xmlns:xsi="{xsi}"><Body>{body}</Body></Envelope>"#)
}

fn fault(name: &str) -> (u16, String) {
    (
        500,
        envelope(&format!(
            "<Fault><faultstring>no</faultstring><detail><{name}Fault/></detail></Fault>"
        )),
    )
}

impl Vm {
    fn describe(&self) -> String {
        let connection = if self.is_readable { "connected" } else { "inaccessible" };
        let mut properties = vec![
            ("name", self.name.to_owned()),
            (POWER, if self.is_on { "poweredOn" } else { "poweredOff" }.to_owned()),
            ("runtime.connectionState", connection.to_owned()),
        ];
        let setting = |(key, value): (&String, &String)| {
            format!("<OptionValue>{}{}</OptionValue>", leaf("key", key), leaf("value", value))
        };
        let disk = |(key, file): &(u32, &str)| {
            let backing =
                format!(r#"<backing xsi:type="Flat"><fileName>{file}</fileName></backing>"#);
            let content = leaf("key", key)
                + &backing
                + &leaf("controllerKey", 1000)
                + &leaf("unitNumber", key - 2000)
                + &leaf("capacityInKB", 2 << 20);
            format!(r#"<VirtualDevice xsi:type="VirtualDisk">{content}</VirtualDevice>"#)
        };
        let card =
            leaf("key", 4000) + &leaf("addressType", "generated") + &leaf("macAddress", "mac");
        let card = format!(r#"<VirtualDevice xsi:type="VirtualE1000">{card}</VirtualDevice>"#);
        if self.is_readable {
            properties.extend([
                ("config.uuid", self.uuid.to_owned()),
                ("config.instanceUuid", self.instance_uuid.to_owned()),
                ("config.files.vmPathName", "[ds] a/a.vmx".to_owned()),
                ("config.extraConfig", self.settings.iter().map(setting).collect()),
                (DEVICES, self.disks.iter().map(disk).chain([card]).collect()),
            ]);
        }
        if self.is_on {
            let addresses =
                ["fe80::1", "169.254.7.7", "10.9.0.2"].map(|address| leaf("ipAddress", address));
            properties.push((
                "guest.net",
                format!("<GuestNicInfo>{}</GuestNicInfo>", addresses.concat()),
            ));
        }
        if self.has_snapshot {
            let child = leaf("name", "child") + &reference("snapshot", "Snapshot", "nested");
            let tree = format!(
                "<rootSnapshotList><childSnapshotList>{child}</childSnapshotList></rootSnapshotList>"
            );
            properties
                .push(("snapshot", reference("currentSnapshot", "Snapshot", "current") + &tree));
        }
        object("VirtualMachine", self.id, &properties)
    }

    fn configure(&mut self, config: &Element) {
        // vCenter refuses a request whose elements are not in its schema's order.
        let order = [
            "instanceUuid",
            "numCPUs",
            "numCoresPerSocket",
            "memoryMB",
            "deviceChange",
            "extraConfig",
            "vAppConfigRemoved",
        ];
        assert!(
            config
                .elements()
                .map(|one| order.iter().position(|name| *name == one.name).unwrap())
                .is_sorted()
        );
        self.has_vapp_settings &= config.text("vAppConfigRemoved") != "true";
        for setting in config.all("extraConfig") {
            self.settings.insert(setting.text("key"), setting.text("value"));
        }
        for change in config.all("deviceChange") {
            if change.text("fileOperation") == "create" {
                let key = 2000 + change.text("device/unitNumber").parse::<u32>().unwrap();
                assert!(key != 2007 && self.disks.iter().all(|(other, _)| *other != key));
                self.disks.push((key, "[ds] a/data.vmdk"));
                continue;
            }
            assert!(change.all("fileOperation").is_empty());
            if change.text("operation") == "remove" {
                self.disks.retain(|(key, _)| key.to_string() != change.text("device/key"));
            }
        }
    }
}

impl VCenter {
    pub fn sent(&self, method: &str) -> Vec<&Element> {
        self.requests.iter().filter(|request| request.name == method).collect()
    }

    fn answer_rest(&mut self, call: &Call, path: &str) -> (u16, String) {
        match (call.method.as_str(), path.split_once("/id:")) {
            (method, None) => self.has_rest_session = method == "POST",
            _ if call.header("vmware-api-session-id") != "rest" => return (401, String::new()),
            (_, Some((_, tag))) if !tag.starts_with(TAG) => return (404, String::new()),
            ("POST", Some((_, tag))) => self.tagged.push(format!("{tag} {}", call.body)),
            _ => {}
        }
        (200, r#"{"value": "rest"}"#.to_owned())
    }

    fn answer(&mut self, call: Call) -> (u16, String) {
        if let Some(path) = call.path.strip_prefix("/rest/com/vmware/cis/") {
            return self.answer_rest(&call, path);
        }
        let request = parse(&call.body).unwrap().all("Body")[0].elements().next().unwrap().clone();
        let method = request.name.as_str();
        let reply = match method {
            "RetrieveServiceContent" => {
                let parts = [
                    "sessionManager",
                    "rootFolder",
                    "searchIndex",
                    "viewManager",
                    "propertyCollector",
                ];
                format!(
                    "<returnval>{}</returnval>",
                    parts.map(|part| reference(part, "Part", part)).concat()
                )
            }
            "Login" if request.text("password") != "password" => return fault("InvalidLogin"),
            "Login" => {
                self.is_logged_in = true;
                String::new()
            }
            _ if !self.is_logged_in || call.header("cookie") != "session=1" => {
                return fault("NotAuthenticated");
            }
            "CreateContainerView" => reference("returnval", "ContainerView", "view"),
            "FindByInventoryPath" if request.text("inventoryPath") == "/DC/network/switched" => {
                reference("returnval", "DistributedVirtualPortgroup", "group")
            }
            "FindByInventoryPath" if request.text("inventoryPath") == "/DC/network/nsx" => {
                reference("returnval", "OpaqueNetwork", "segment")
            }
            "ReconfigureComputeResource_Task" => {
                self.group =
                    request.all("spec/groupSpec/info/vm").iter().map(|vm| vm.text("")).collect();
                reference("returnval", "Task", "success")
            }
            "FindByUuid" => {
                let by_instance = request.text("instanceUuid") == "true";
                let is_it = |vm: &&Vm| {
                    vm.is_readable
                        && request.text("uuid")
                            == if by_instance { vm.instance_uuid } else { vm.uuid }
                };
                let found = self.machines.iter().find(is_it);
                found.map(|vm| reference("returnval", "VirtualMachine", vm.id)).unwrap_or_default()
            }
            // A view's objects are always on its second page.
            "RetrievePropertiesEx" if request.text("specSet/objectSet/obj") == "view" => {
                format!(
                    "<returnval>{}</returnval>",
                    leaf("token", request.text("specSet/propSet/type"))
                )
            }
            "ContinueRetrievePropertiesEx" => self.retrieve(&request.text("token"), None),
            "RetrievePropertiesEx" => {
                let id = request.text("specSet/objectSet/obj");
                self.retrieve(&request.text("specSet/propSet/type"), Some(&id))
            }
            // A task's id is its outcome.
            _ if method.ends_with("_Task") => reference("returnval", "Task", self.run(&request)),
            _ => String::new(),
        };
        let reply = envelope(&format!("<{method}Response>{reply}</{method}Response>"));
        self.requests.push(request);
        (200, reply)
    }

    fn retrieve(&self, kind: &str, id: Option<&str>) -> String {
        let objects = match (kind, id) {
            ("Task", Some("success")) => {
                object(kind, "task", &[("info", leaf("state", "success"))])
            }
            ("Task", Some(name)) => {
                let error = format!(r#"<error><fault xsi:type="{name}"/></error>"#);
                object(kind, "task", &[("info", leaf("state", "error") + &error)])
            }
            ("VirtualMachine", _) => self
                .machines
                .iter()
                .filter(|vm| id.is_none_or(|id| vm.id == id))
                .map(Vm::describe)
                .collect(),
            _ => {
                let members: String =
                    self.group.iter().map(|id| reference("vm", "VirtualMachine", id)).collect();
                let properties = [
                    ("owner", "cluster".to_owned()),
                    (
                        "configurationEx",
                        format!(
                            r#"<group xsi:type="ClusterVmGroup"><name>rack</name>{members}</group>"#
                        ),
                    ),
                    (
                        "summary",
                        leaf("opaqueNetworkId", "segment-1")
                            + &leaf("opaqueNetworkType", "nsx.LogicalSwitch"),
                    ),
                    ("name", kind.to_owned()),
                    ("vmFolder", "vm".to_owned()),
                    ("config.distributedVirtualSwitch", "switch".to_owned()),
                    ("uuid", "switch-uuid".to_owned()),
                    ("summary.freeSpace", (3_u64 << 30).to_string()),
                ];
                object(kind, kind, &properties)
            }
        };
        format!("<returnval>{objects}</returnval>")
    }

    fn run(&mut self, request: &Element) -> &'static str {
        let index = self.machines.iter().position(|vm| vm.id == request.text("_this")).unwrap();
        let vm = &mut self.machines[index];
        match request.name.trim_end_matches("_Task") {
            "CloneVM" => {
                assert_eq!(request.text("spec/config/instanceUuid"), "uid-a");
                let mut clone = Vm { settings: StringMap::new(), ..original() };
                clone.configure(request.all("spec/config")[0]);
                self.machines.push(clone);
            }
            "ReconfigVM" => vm.configure(request.all("spec")[0]),
            "PowerOnVM" => match self.boot_fault {
                Some(name) => return name,
                None => vm.is_on = true,
            },
            "PowerOffVM" => vm.is_on = false,
            "Destroy" if vm.is_on => return "InvalidPowerState",
            "Destroy" => {
                let vm = self.machines.remove(index);
                self.destroyed_files.extend(vm.disks.iter().map(|(_, file)| *file));
            }
            _ => {}
        }
        "success"
    }
}
