//! What a stored Machine says of itself: whose it is, its role, and what has been asked of it.

use kube::ResourceExt;
use stockman_api::{Condition, Machine, MachineSpec, Placement, Role, Site, Stamp, keys};

use crate::{objects::Managed, pass::Pass};

pub fn is_ours(machine: &Machine) -> bool {
    let spec = &machine.spec.provider_spec;
    machine.resolved_spec().is_some() || Placement::is_kind_of(spec) || Stamp::of(spec).is_some()
}

/// Returns the cluster's Site, if the `providerSpec` is in the format of that Site's cloud.
pub fn native_site<'a>(pass: &Pass<'a>, spec: &MachineSpec) -> Option<&'a Site> {
    let site = pass.snapshot.sites.get(&pass.cluster?.spec.site)?;
    let native_spec = site.spec.provider.0.native_spec?;
    native_spec.is_kind_of(&spec.provider_spec).then_some(site)
}

/// Like [`is_ours`], but also true of a Machine that is about to be Stockman's. One that has a
/// server already is left alone until a user asks for it to be adopted.
pub fn is_ours_to_run(pass: &Pass<'_>, machine: &Machine) -> bool {
    is_ours(machine)
        || is_to_be_adopted(machine)
        || machine.spec.provider_id.is_none()
            && !is_control_plane(machine)
            && native_site(pass, &machine.spec).is_some()
}

pub fn is_control_plane(machine: &Machine) -> bool {
    match machine.resolved_spec() {
        Some(resolved_spec) => resolved_spec.role == Role::ControlPlane,
        None => machine.controller().is_some_and(|owner| owner.kind == "ControlPlaneMachineSet"),
    }
}

/// Returns true if the Machine was marked as Failed because its instance stayed missing.
pub fn was_given_up(machine: &Machine) -> bool {
    let status = machine.status.as_ref();
    status.is_some_and(|status| status.error_message.is_some() && status.error_reason.is_none())
}

/// Goes by the Machine's stored status, which may be a pass behind.
pub fn is_ready(machine: &Machine) -> bool {
    machine.status.as_ref().is_some_and(|status| status.conditions.holds(Condition::READY))
}

/// The Cluster's control-plane Machines, whatever their restore generation.
pub fn control_plane_machines<'a>(
    pass: &Pass<'a>,
) -> impl Iterator<Item = &'a Machine> + Clone + use<'a> {
    pass.scope.machines.values().filter(|machine| is_control_plane(machine) && is_ours(machine))
}

pub fn is_to_be_adopted(machine: &Machine) -> bool {
    machine.annotations().contains_key(keys::ADOPT) && !machine.is_deleting()
}

/// This condition's message names the boot that is to end, so a crash cannot cause a second reboot.
pub const REBOOTING: &str = "Rebooting";

pub fn is_rebooting(machine: &Machine) -> bool {
    !machine.is_deleting()
        && machine.status.as_ref().is_some_and(|status| status.conditions.holds(REBOOTING))
}

pub fn is_to_reboot(machine: &Machine) -> bool {
    is_rebooting(machine) || machine.annotations().contains_key(keys::REBOOT)
}
