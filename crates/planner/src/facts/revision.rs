//! Which agent and programs a machine runs, and which it should run.

use std::collections::BTreeSet;

use stockman_api::{Digest, Machine, Phase, ResolvedSpec, Revision, RevisionStep, Role};

use crate::{Snapshot, objects::Managed, pass::Pass};

pub fn wanted_revision<'a>(pass: &Pass<'a>, resolved_spec: &ResolvedSpec) -> Option<&'a Revision> {
    let release = pass.snapshot.fetched.get(&resolved_spec.version?)?;
    resolved_spec.runs_programs().then(|| release.of(resolved_spec.role))
}

/// Returns the change of revision that is under way on the Machine. A deleted worker's is ignored,
/// but a control-plane machine has a vote until it has gone, so its step counts until then.
pub fn revision_step(machine: &Machine) -> Option<&RevisionStep> {
    let resolved_spec = machine.resolved_spec()?;
    let step = resolved_spec.revision_step.as_deref()?;
    (resolved_spec.role == Role::ControlPlane || !machine.is_deleting()).then_some(step)
}

/// Returns the revision that a new Machine starts with. That is the one that its peers run, until
/// the newest has worked on one of them.
pub fn first_revision<'a>(pass: &Pass<'a>, resolved_spec: &ResolvedSpec) -> Option<&'a Revision> {
    let wanted = wanted_revision(pass, resolved_spec)?;
    let is_at_hand = |revision: &Revision| {
        !revision.files.is_empty()
            && revision.programs().all(|(_, file)| pass.snapshot.programs.contains(&file.sha256))
    };
    let mut fallback = None;
    for peer in pass.scope.machines.values() {
        let Some(theirs) = peer.resolved_spec() else { continue };
        let has_worked = matches!(peer.phase(), Some(Phase::Running | Phase::Deleting));
        if !has_worked
            || (theirs.role, theirs.version) != (resolved_spec.role, resolved_spec.version)
        {
            continue;
        }
        // What it last ran well is of another version.
        if revision_step(peer).is_some_and(|step| step.from_version.is_some()) {
            continue;
        }
        let settled = last_settled_revision(theirs);
        if settled == Some(wanted) {
            return Some(wanted);
        }
        fallback = fallback.or_else(|| settled.filter(|revision| is_at_hand(revision)));
    }
    let remembered =
        pass.scope.revisions.last_control_plane.as_ref().filter(|(version, revision)| {
            (resolved_spec.role, resolved_spec.version) == (Role::ControlPlane, Some(*version))
                && is_at_hand(revision)
        });
    fallback.or(remembered.map(|(_, revision)| revision)).or(Some(wanted))
}

/// Returns the pinned revision, or the one before it while the pinned one is on trial.
pub fn last_settled_revision(resolved_spec: &ResolvedSpec) -> Option<&Revision> {
    match &resolved_spec.revision_step {
        Some(step) if step.stage.restarts() => step.from.as_ref(),
        _ => resolved_spec.revision.as_deref(),
    }
}

/// Every program that a Machine runs or may go back to. `None` while that is not known of them all.
pub fn programs_in_use(snapshot: &Snapshot) -> Option<BTreeSet<Digest>> {
    let mut in_use = BTreeSet::new();
    for scope in snapshot.scopes.values() {
        if !scope.unreadable.is_empty() {
            return None;
        }
        let resolved_specs = scope.machines.values().filter_map(Machine::resolved_spec);
        for resolved_spec in resolved_specs.filter(|resolved| resolved.runs_programs()) {
            snapshot.fetched.get(&resolved_spec.version?)?;
            let pinned =
                resolved_spec.revision.as_deref().filter(|pinned| !pinned.files.is_empty())?;
            let before = resolved_spec.revision_step.as_ref().and_then(|step| step.from.as_ref());
            let programs = [pinned].into_iter().chain(before).flat_map(Revision::programs);
            in_use.extend(programs.map(|(_, file)| file.sha256));
        }
    }
    Some(in_use)
}
