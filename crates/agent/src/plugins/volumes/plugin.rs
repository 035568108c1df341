//! The driver as the kubelet sees it.

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use prost::Message;
use stockman_api::keys;
use tonic::Status;

use super::{
    error::Result,
    messages::{
        self, Capabilities, Capability, NodeInfo, PublishRequest, RpcCapability, UnpublishRequest,
        VolumeRequest,
    },
    mounter::KernelMounter,
    shared::SharedVolumes,
};
use crate::{
    background::JobInputs,
    plugins::grpc::{self, Plugin, Request, Response},
};

/// The kernel frees a machine's lock a moment before it has ended all of that machine's processes.
const TAKEOVER_DELAY: Duration = Duration::from_secs(2);

pub async fn serve(inputs: JobInputs) -> crate::error::Result<Infallible> {
    let boot = fs_err::read_to_string(inputs.layout.path("/proc/sys/kernel/random/boot_id"))?;
    let volumes = SharedVolumes {
        layout: inputs.layout.clone(),
        boot: boot.trim().to_owned(),
        node: inputs.node_config.borrow().name.clone(),
        takeover_delay: TAKEOVER_DELAY,
        mounter: Box::new(KernelMounter),
    };
    Ok(grpc::serve(&inputs.layout, &inputs.obstacles, "volumes", volumes).await?)
}

impl Plugin for SharedVolumes {
    const TYPE: &str = "CSIPlugin";
    const VERSION: &str = "1.0.0";

    fn driver_name(&self) -> &str {
        keys::VOLUME_DRIVER
    }

    async fn route(self: Arc<Self>, request: Request) -> Response {
        match request.uri().path() {
            messages::GET_INFO => {
                let info = |()| async { Ok(NodeInfo { node_id: self.node.clone() }) };
                grpc::unary(request, info).await
            }
            messages::GET_CAPABILITIES => grpc::unary(request, capabilities).await,
            messages::STAGE => blocking(self, request, stage).await,
            messages::UNSTAGE => blocking(self, request, unstage).await,
            messages::PUBLISH => blocking(self, request, publish).await,
            messages::UNPUBLISH => blocking(self, request, unpublish).await,
            _ => grpc::unimplemented(&request),
        }
    }
}

async fn capabilities((): ()) -> std::result::Result<Capabilities, Status> {
    let staging = Capability { rpc: Some(RpcCapability::STAGE_UNSTAGE_VOLUME) };
    Ok(Capabilities { capabilities: vec![staging] })
}

fn stage(volumes: &SharedVolumes, request: VolumeRequest) -> Result<()> {
    volumes.stage(&request.volume_id).map(drop)
}

fn unstage(volumes: &SharedVolumes, request: VolumeRequest) -> Result<()> {
    volumes.unstage(&request.volume_id)
}

fn publish(volumes: &SharedVolumes, request: PublishRequest) -> Result<()> {
    volumes.publish(&request.volume_id, Path::new(&request.target_path), request.readonly)
}

fn unpublish(volumes: &SharedVolumes, request: UnpublishRequest) -> Result<()> {
    volumes.unmount(Path::new(&request.target_path))
}

/// Runs a method on a thread of its own, since it waits for locks and mounts.
async fn blocking<In: Message + Default + 'static>(
    volumes: Arc<SharedVolumes>,
    request: Request,
    method: fn(&SharedVolumes, In) -> Result<()>,
) -> Response {
    let run = |message| {
        let volumes = volumes.clone();
        async move {
            match tokio::task::spawn_blocking(move || method(&volumes, message)).await {
                Ok(result) => {
                    result.map_err(|error| Status::failed_precondition(error.to_string()))
                }
                Err(panic) => Err(Status::internal(panic.to_string())),
            }
        }
    };
    grpc::unary(request, run).await
}
