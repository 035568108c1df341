//! A Cluster takes a revision of its template: its first at once, and each later one when admitted.

use kube::ResourceExt;
use stockman_api::{
    Cluster, ClusterStatus, ClusterTemplate, Condition, FollowedTemplate, Kind, TemplateRevision,
    inheritance,
    validation::{self, Problem},
};

use super::{health, pools};
use crate::{Outcome, Snapshot, Task, Verb, Waiting, pass::Pass, tenancy};

const FIELD: &str = "spec.template";

fn template_of<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a ClusterTemplate, Problem> {
    let known = &snapshot.templates;
    known.get(name).ok_or_else(|| Problem::unknown(FIELD, "ClusterTemplate", name, known.keys()))
}

fn following(
    pass: &Pass<'_>,
    cluster: &Cluster,
    revision: &TemplateRevision,
) -> Result<Cluster, Problem> {
    let (pools, snapshot) = (pass.scope.pools.values(), pass.snapshot);
    validation::following(cluster, pools, revision, &snapshot.sites, &snapshot.releases)
}

/// The revision that a cluster starts on: the one that its wave runs. A change that is still on trial
/// reaches it when its wave admits it, like the others.
pub fn first_revision<'a>(
    template: &'a ClusterTemplate,
    cluster: &Cluster,
) -> Option<&'a TemplateRevision> {
    let status = template.status.as_ref()?;
    let wave = validation::waves(template).map_or(usize::MAX, |waves| waves.of(cluster));
    let is_proven_there = wave < (status.wave as usize).saturating_sub(1);
    let settled = status.find(status.settled_revision.as_ref());
    settled.filter(|_| !is_proven_there).or(status.current())
}

/// Returns what the Cluster's status is to hold when it joins that template.
fn join(
    pass: &Pass<'_>,
    cluster: &Cluster,
    name: &str,
) -> Result<Option<FollowedTemplate>, Waiting> {
    let template = template_of(pass.snapshot, name)?;
    tenancy::may_take_template(pass.snapshot, cluster)?;
    let Some(first) = first_revision(template, cluster) else {
        validation::template(template, &pass.snapshot.sites, &pass.snapshot.releases).map_err(
            |problem| Problem::new(FIELD, format!("clustertemplate/{name} is invalid: {problem}")),
        )?;
        return Err(Waiting::TakingTemplate);
    };
    // Its overrides may have been written for the newest revision.
    let newest = template.status.as_ref().and_then(|status| status.current()).unwrap_or(first);
    let joined = following(pass, cluster, first).or_else(|_| following(pass, cluster, newest))?;
    Ok(joined.followed_template().cloned())
}

/// Until a Cluster has a revision, whatever the template is to give it would seem to have been
/// removed. So nothing else is planned in its namespace.
pub fn take_first(pass: &mut Pass<'_>, cluster: &Cluster) {
    let mut status = cluster.status.clone().unwrap_or_default();
    status.observed_generation = cluster.metadata.generation;
    let taken = match cluster.requested_restore().filter(|asked| asked.mode.makes_cluster()) {
        // A cluster that is brought back goes on with the revision that it ran.
        Some(asked) => match pass
            .scope
            .inheritance
            .as_ref()
            .filter(|own| own.cluster == *cluster.cluster_uid())
        {
            Some(inherited) if inherited.status.template.is_some() => {
                Ok(inherited.status.template.clone())
            }
            Some(_) => join(pass, cluster, cluster.spec.template.as_deref().unwrap_or_default()),
            None => Err(pass.wait_for(Task::Inherit(asked), "use the backup", Waiting::Restoring)),
        },
        None => join(pass, cluster, cluster.spec.template.as_deref().unwrap_or_default()),
    };
    let outcome = taken.and_then(|followed| {
        status.template = followed;
        Err(Waiting::TakingTemplate)
    });
    pass.conclude(Kind::Cluster, cluster, &mut status.conditions, &outcome);
    if cluster.status.as_ref() != Some(&status) {
        pass.write(Verb::UpdateStatus, Cluster { status: Some(status), ..cluster.clone() });
    }
}

/// `outcome` is how the Cluster fares on the spec in effect. Returns what its Ready condition says.
pub fn follow(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    outcome: Outcome,
    status: &mut ClusterStatus,
) -> Outcome {
    let (Some(name), Some(followed)) = (&cluster.spec.template, cluster.followed_template()) else {
        if pools::release_all(pass) {
            status.template = remainder(cluster);
        }
        status.conditions.remove(Condition::TEMPLATE_APPLIED);
        return outcome;
    };
    let has_pools = pools::keep(pass, cluster, followed);
    let next = if *name == followed.name {
        admitted(pass, cluster, followed)
    } else {
        join(pass, cluster, name)
    };
    let next = next.and_then(|next| match next {
        None => Ok(()),
        Some(next) => {
            status.template = Some(next);
            Err(Waiting::TakingTemplate)
        }
    });
    let outcome =
        Waiting::most_telling([outcome, has_pools, next].into_iter().filter_map(Result::err));
    health::report(pass, &outcome, status);
    outcome
}

/// Returns the template's newest revision, if this cluster's turn for it has come.
fn admitted(
    pass: &Pass<'_>,
    cluster: &Cluster,
    followed: &FollowedTemplate,
) -> Result<Option<FollowedTemplate>, Waiting> {
    let template = pass.snapshot.templates.get(&followed.name).filter(|own| !own.spec.paused);
    let status = template.and_then(|template| template.status.as_ref());
    let status =
        status.filter(|status| status.admitted.contains(&cluster.namespace().unwrap_or_default()));
    let newest = status.and_then(|status| status.current());
    // One that has been superseded or undone since goes no further.
    let is_due = |newest: &&TemplateRevision| {
        newest.id != followed.revision
            && template.is_some_and(|own| own.spec.revision().id == newest.id)
    };
    let Some(newest) = newest.filter(is_due) else { return Ok(None) };
    Ok(following(pass, cluster, newest)?.followed_template().cloned())
}

/// What a cluster that has left its template goes on inheriting.
fn remainder(cluster: &Cluster) -> Option<FollowedTemplate> {
    let followed = cluster.followed_template()?;
    let (fixed, written) = (inheritance::fixed_part(&followed.cluster), cluster.written_spec());
    let adds_anything = inheritance::overlay(&fixed, &written) != written;
    let name = followed.name.clone();
    adds_anything.then(|| FollowedTemplate { name, cluster: fixed, ..FollowedTemplate::default() })
}

/// For `why`: the change that a cluster has yet to get.
pub fn awaited_wave(snapshot: &Snapshot, cluster: &Cluster) -> Option<Waiting> {
    let name = cluster.spec.template.as_ref()?;
    let template = match template_of(snapshot, name) {
        Ok(template) => template,
        Err(missing) => return Some(missing.into()),
    };
    let revision = template.status.as_ref()?.revision.clone()?;
    let wave = validation::waves(template).ok()?.of(cluster) + 1;
    (cluster.followed_template()?.revision != revision).then(|| Waiting::AwaitingWave {
        template: name.clone(),
        revision,
        wave,
    })
}
