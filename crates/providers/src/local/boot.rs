//! Powers a machine on: cgroups, network and namespaces, then its process 1.

use nix::sched::{CloneFlags, unshare};

use super::{
    Helper, Host, cgroups,
    error::{HelperError, Result},
    helper, hosted,
    layout::MachineDir,
    router,
};

pub fn boot(host: &Host, machine: &MachineDir) -> Result<()> {
    let _exclusive = machine.lock()?;
    let record = machine.record()?.ok_or(HelperError::MachineDeleted)?;
    if machine.presence().holder()?.is_some() {
        return Ok(());
    }
    let group = host.machine_cgroup(machine, record.hosting.as_ref());
    helper::block_on(async {
        // What the last boot left would stop the kubelet from making its own groups.
        cgroups::remove(&group).await?;
        cgroups::join(&group, Some(&record.machine_type))?;
        if let Some(hosting) = &record.hosting {
            hosted::confine(host, &group, hosting, &record.machine_type)?;
            hosted::make_disk(machine)?;
        }
        router::attach(host, &record).await.map_err(|error| HelperError::Connect(error.into()))
    })?;
    // The cgroup namespace is rooted where its maker is, so it comes after the cgroups are joined.
    unshare(
        CloneFlags::CLONE_NEWPID
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWCGROUP,
    )?;
    cgroups::step_aside(&group)?;
    nix::unistd::sethostname(&record.instance.owner.machine.name)?;
    helper::start(host, Helper::Init, Some(machine))?;
    Ok(())
}
