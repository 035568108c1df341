//! The Machines whose revision the planner looks after, and the pin that records what each runs.

use stockman_api::{Machine, Phase, Rejection, ResolvedSpec, Revision, Version};

use crate::{facts, objects::Managed, pass::Pass};

/// Each pod runs under its own copy of this, so a new one is in use only once the pods are new.
const SHIM: &str = "containerd-shim-runc-v2";

/// A Machine that runs an agent, with what it should run.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub machine: &'a Machine,
    pub resolved_spec: &'a ResolvedSpec,
    pub wanted: &'a Revision,
    /// Set if `wanted` is of another Kubernetes version than the Machine has.
    pub upgrade_to: Option<Version>,
}

impl<'a> Candidate<'a> {
    pub fn pinned(&self) -> Option<&'a Revision> {
        self.resolved_spec.revision.as_deref()
    }

    pub fn is_outdated(&self) -> bool {
        self.pinned() != Some(self.wanted) || self.upgrade_to.is_some()
    }

    /// The agent of a Machine with no pin does not say what is installed, so there would be nothing
    /// to go back to. It gets the new agent alone, which does say.
    pub fn target(&self) -> Revision {
        match self.pinned() {
            Some(_) => self.wanted.clone(),
            None => Revision { agent: self.wanted.agent, files: Default::default(), images: None },
        }
    }

    /// The names of the programs that its next step changes.
    pub fn changes(&self) -> Vec<String> {
        self.target().new_since(self.pinned()).map(|(name, _)| name.to_owned()).collect()
    }

    /// Returns true if the next step changes the shim or the version. No other program's restart
    /// stops a pod, but a kubelet of another version may restart those that it finds.
    pub fn needs_drain(&self) -> bool {
        self.machine.node_name().is_some()
            && (self.upgrade_to.is_some() || self.changes().iter().any(|name| name == SHIM))
    }

    pub fn own_rejection(&self) -> Option<&'a Rejection> {
        self.resolved_spec.rejected.as_deref().filter(|rejected| rejected.applies_to(self.wanted))
    }
}

/// Returns the candidates in the order of their names. A worker that is leaving is not one.
pub fn candidates<'a>(pass: &Pass<'a>) -> Vec<Candidate<'a>> {
    let candidate = |machine: &'a Machine| {
        let resolved_spec = machine.resolved_spec()?;
        let is_leaving = machine.is_deleting() || machine.phase() == Some(Phase::Failed);
        let counts = !is_leaving || facts::revision_step(machine).is_some();
        // There has to be something to go back to, so an upgrade waits until the pin is complete.
        let is_pinned = resolved_spec.revision.as_ref().is_some_and(|pin| !pin.files.is_empty());
        let upgrade = facts::in_place_target(pass.scope, machine)
            .filter(|_| is_pinned)
            .and_then(|version| Some((version, &pass.snapshot.fetched.get(&version)?.worker)));
        let (upgrade_to, newer) = upgrade.unzip();
        let wanted =
            newer.or_else(|| facts::wanted_revision(pass, resolved_spec)).filter(|_| counts)?;
        Some(Candidate { machine, resolved_spec, wanted, upgrade_to })
    };
    pass.scope.machines.values().filter_map(candidate).collect()
}

pub fn is_settled(candidate: &Candidate<'_>) -> bool {
    !candidate.is_outdated()
        && facts::revision_step(candidate.machine).is_none()
        && facts::is_ready(candidate.machine)
}

/// What its agent says is installed, while the pin does not say.
pub fn newly_reported<'a>(pass: &Pass<'a>, candidate: &Candidate<'_>) -> Option<&'a Revision> {
    let pinned = candidate.pinned();
    let report = &pass.scope.agents.get(candidate.machine.machine_uid())?.report;
    let is_unknown = pinned.is_none_or(|pinned| pinned.files.is_empty());
    let installed = report.installed.as_ref().filter(|_| is_unknown)?;
    let is_usable = installed.files.keys().any(|path| candidate.wanted.files.contains_key(path));
    (is_usable && report.revision == pinned.map(Revision::id)).then_some(installed)
}

pub fn pin_installed(pass: &mut Pass<'_>, candidate: &Candidate<'_>, installed: &Revision) {
    let mut pin = Revision { images: candidate.wanted.images, ..installed.clone() };
    pin.files.retain(|path, _| candidate.wanted.files.contains_key(path));
    pass.update_resolved_spec(candidate.machine, |resolved_spec| {
        resolved_spec.revision = Some(Box::new(pin))
    });
}
