//! What a node remembers of the cluster. Every node holds one, so it has only what policies ask about.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc};

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::spec::{Policy, Protocol};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

/// A pod on the pod network that has not ended.
#[derive(Debug, PartialEq)]
pub struct Pod {
    /// The id under which the kubelet runs it.
    pub uid: String,
    pub node: String,
    pub labels: Labels,
    /// As its status has them, which lags behind its sandbox.
    pub addresses: Vec<IpAddr>,
    pub named_ports: Vec<NamedPort>,
}

#[derive(Debug, PartialEq)]
pub struct NamedPort {
    pub name: String,
    pub protocol: Protocol,
    pub number: u16,
}

/// A copy shares its values with the original.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub policies: BTreeMap<ObjectName, Arc<Policy>>,
    /// While there is no policy, only this node's pods.
    pub pods: BTreeMap<ObjectName, Arc<Pod>>,
    pub namespaces: BTreeMap<String, Arc<Labels>>,
}

impl ObjectName {
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl View {
    pub fn policies_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a ObjectName, &'a Arc<Policy>)> {
        let first = ObjectName { namespace: namespace.to_owned(), name: String::new() };
        self.policies.range(first..).take_while(move |(name, _)| name.namespace == namespace)
    }

    /// Returns `None` for an earlier or later pod of the same name.
    pub fn pod(&self, name: &ObjectName, uid: &str) -> Option<&Pod> {
        self.pods.get(name).map(Arc::as_ref).filter(|pod| pod.uid == uid)
    }
}
