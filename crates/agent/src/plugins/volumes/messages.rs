//! The parts of CSI's Node service that the driver uses.

use prost::Message;

pub const GET_INFO: &str = "/csi.v1.Node/NodeGetInfo";
pub const GET_CAPABILITIES: &str = "/csi.v1.Node/NodeGetCapabilities";
pub const STAGE: &str = "/csi.v1.Node/NodeStageVolume";
pub const UNSTAGE: &str = "/csi.v1.Node/NodeUnstageVolume";
pub const PUBLISH: &str = "/csi.v1.Node/NodePublishVolume";
pub const UNPUBLISH: &str = "/csi.v1.Node/NodeUnpublishVolume";

#[derive(Message)]
pub struct NodeInfo {
    #[prost(string, tag = "1")]
    pub node_id: String,
}

#[derive(Message)]
pub struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    pub capabilities: Vec<Capability>,
}

#[derive(Message)]
pub struct Capability {
    #[prost(message, optional, tag = "1")]
    pub rpc: Option<RpcCapability>,
}

#[derive(Message)]
pub struct RpcCapability {
    #[prost(int32, tag = "1")]
    pub rpc_type: i32,
}

impl RpcCapability {
    pub const STAGE_UNSTAGE_VOLUME: Self = Self { rpc_type: 1 };
}

/// The request to stage a volume, or to unstage it.
#[derive(Message)]
pub struct VolumeRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
}

#[derive(Message)]
pub struct PublishRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "4")]
    pub target_path: String,
    #[prost(bool, tag = "6")]
    pub readonly: bool,
}

#[derive(Message)]
pub struct UnpublishRequest {
    #[prost(string, tag = "2")]
    pub target_path: String,
}
