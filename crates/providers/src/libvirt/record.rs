//! What Stockman notes of a machine, in its claim and again in its domain's metadata.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::json;
use stockman_api::{Fault, Instance, MachineId, StringMap};
use uuid::Uuid;

use crate::{
    Result,
    cloud::tags::{self, Tagger},
};

/// The entry among the owner tags that holds the [`Layout`].
const LAYOUT: &str = "stockman-layout";

/// It has all that the domain is defined from, so a domain that is lost can be defined again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    pub zone: String,
    pub pool: String,
    /// It tells the pool from one of that name on another host.
    pub pool_uuid: String,
    pub cpus: u32,
    pub memory_mib: u32,
    pub attachment: Attachment,
    pub address: Ipv4Addr,
    /// The cluster's virtual address, if it may hold that.
    pub endpoint: Option<Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Attachment {
    Bridge(String),
    Network(String),
    /// A network that Stockman makes for its first machine, and removes with its last.
    OwnNetwork(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub tags: StringMap,
    pub layout: Layout,
}

pub fn uuid_of(machine: &MachineId) -> Result<Uuid> {
    machine.uid.as_str().parse().map_err(|_| Fault::invalid("its uid is no UUID"))
}

impl Record {
    pub fn read(mut tags: StringMap) -> Option<Self> {
        let layout = serde_json::from_str(&tags.remove(LAYOUT)?).ok()?;
        Some(Self { tags, layout })
    }

    pub fn pairs(&self) -> StringMap {
        let mut pairs = self.tags.clone();
        pairs.insert(LAYOUT.to_owned(), json!(self.layout).to_string());
        pairs
    }

    pub fn uid(&self) -> &str {
        self.tags.get(tags::MACHINE).map_or("", String::as_str)
    }

    /// Its first boot is noted last of all.
    pub fn is_finished(&self) -> bool {
        self.tags.contains_key(tags::BOOTED)
    }

    pub fn with(mut self, (key, value): (&str, String)) -> Self {
        self.tags.insert(key.to_owned(), value);
        self
    }

    /// `None` if it is another Site's.
    pub fn instance(&self, tagger: &Tagger, runs: bool) -> Option<Instance> {
        let id = format!("libvirt:///{}", self.uid()).into();
        let address = self.is_finished().then_some(self.layout.address);
        tagger.instance(id, &self.tags, address, Some(runs))
    }
}
