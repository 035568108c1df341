//! Why a volume cannot be used. The kubelet shows the text in the pod's events, and always tries again.

use std::io;

use nix::errno::Errno;
use stockman_api::validation::Problem;

pub type Result<T> = std::result::Result<T, VolumeError>;

#[derive(Debug, thiserror::Error)]
pub enum VolumeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    System(#[from] Errno),
    #[error(transparent)]
    InvalidName(#[from] Problem),
    #[error("the volume's data has been deleted")]
    Deleted,
    #[error("the volume is in use on node {0}")]
    InUse(String),
    #[error("the volume is still mounted elsewhere")]
    StillMounted,
    #[error("cannot mount the volume's image: {0}")]
    Mount(#[source] Errno),
    #[error("the host offers no loop devices; run `modprobe loop` there: {0}")]
    NoLoopDevices(#[source] io::Error),
    #[error("no loop device is free: {0}")]
    NoFreeLoopDevice(#[source] Errno),
    #[error("sysfs gives no device number")]
    NoDeviceNumber,
    #[error("cannot set up a loop device: {0}")]
    LoopSetup(#[source] Errno),
    #[error("other programs took each free loop device first")]
    LoopDevicesTaken,
}
