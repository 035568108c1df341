//! Accepts a template's change, and admits its clusters to it wave by wave.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{
    Cluster, ClusterTemplate, ClusterTemplateStatus, Condition, Digest, FollowedTemplate, Kind,
    TemplateRevision, WaveStatus,
    validation::{self, WaveRules, Waves},
};

use crate::{Heard, Outcome, Scope, Verb, Waiting, facts, objects::count, pass::Pass};

/// A cluster's status is from before the manager started until its agents have had time to call.
const FIRST_LOOK: SignedDuration = Heard::SILENCE;

/// A cluster that runs some revision of the template.
struct Follower<'a> {
    cluster: &'a Cluster,
    scope: &'a Scope,
    followed: &'a FollowedTemplate,
    namespace: String,
    /// Counting from 0.
    wave: usize,
    has_taken: bool,
}

impl Follower<'_> {
    fn is_updated(&self) -> bool {
        self.has_taken && self.followed.applied
    }

    /// It is on its way from one revision to another, whichever that is.
    fn is_changing(&self) -> bool {
        !self.followed.applied && self.followed.previous_revision.is_some()
    }

    fn condition(&self) -> Option<&Condition> {
        self.cluster
            .status
            .as_ref()?
            .conditions
            .get(Condition::TEMPLATE_APPLIED)
            .filter(|own| !own.holds())
    }

    fn holding_up(&self, cause: Option<String>) -> Waiting {
        let (namespace, cluster) = (self.namespace.clone(), self.cluster.title());
        Waiting::WaveUnfinished { wave: self.wave + 1, namespace, cluster, cause }
    }
}

pub fn plan(pass: &mut Pass<'_>) {
    for template in pass.snapshot.templates.values() {
        let mut status = template.status.clone().unwrap_or_default();
        status.observed_generation = template.metadata.generation;
        status.clusters = count(pass.snapshot.followers(&template.name_any()));
        let outcome = accept(pass, template, &mut status)
            .and_then(|()| roll_out(pass, template, &mut status));
        let looks_again = pass.plan.look_again;
        pass.conclude(Kind::ClusterTemplate, template, &mut status.conditions, &outcome);
        // Each Cluster's change wakes this scope, and a soak time can end at the next idle look.
        pass.plan.look_again = looks_again;
        if template.status.as_ref() != Some(&status) {
            pass.write(
                Verb::UpdateStatus,
                ClusterTemplate { status: Some(status), ..template.clone() },
            );
        }
    }
}

/// A change becomes the current revision only if it is valid for every cluster.
fn accept(
    pass: &Pass<'_>,
    template: &ClusterTemplate,
    status: &mut ClusterTemplateStatus,
) -> Outcome {
    let (snapshot, revision) = (pass.snapshot, template.spec.revision());
    if status.revision.as_ref() != Some(&revision.id) {
        validation::template(template, &snapshot.sites, &snapshot.releases)?;
        let name = template.name_any();
        let clusters =
            snapshot.followers(&name).map(|(cluster, scope)| (cluster, scope.pools.values()));
        validation::revision_for_all(&revision, clusters, &snapshot.sites, &snapshot.releases)?;
        status.previous_revision = status.revision.replace(revision.id.clone());
        status.revisions.retain(|known| known.id != revision.id);
        status.revisions.push(revision);
        status.admitted.clear();
        status.wave = 1;
    }
    let selectors: Vec<_> = template.spec.waves.iter().map(|wave| &wave.selector).collect();
    let selectors = Digest::of_json(&selectors).suffix();
    if std::mem::replace(&mut status.selectors, selectors.clone()) != selectors {
        status.wave = 1;
    }
    forget_unused_revisions(status);
    Ok(())
}

fn forget_unused_revisions(status: &mut ClusterTemplateStatus) {
    let kept = [&status.revision, &status.previous_revision, &status.settled_revision];
    status.revisions.retain(|known| kept.iter().any(|id| id.as_ref() == Some(&known.id)));
}

fn followers<'a>(pass: &Pass<'a>, name: &str, waves: &Waves, revision: &str) -> Vec<Follower<'a>> {
    let follower = |(cluster, scope): (&'a Cluster, &'a Scope)| {
        let followed = cluster
            .followed_template()
            .filter(|followed| followed.name == name && !cluster.awaits_template())?;
        let (namespace, has_taken) = (cluster.namespace()?, followed.revision == revision);
        Some(Follower { cluster, scope, followed, namespace, wave: waves.of(cluster), has_taken })
    };
    pass.snapshot.followers(name).filter_map(follower).collect()
}

fn roll_out(
    pass: &Pass<'_>,
    template: &ClusterTemplate,
    status: &mut ClusterTemplateStatus,
) -> Outcome {
    let waves = validation::waves(template)?;
    let revision = template.spec.revision();
    let all = followers(pass, &template.name_any(), &waves, &revision.id);
    status
        .admitted
        .retain(|namespace| all.iter().any(|own| own.namespace == *namespace && !own.has_taken));
    status.updated_clusters = count(all.iter().filter(|follower| follower.is_updated()));

    let outcome = if all.iter().all(|follower| follower.has_taken && !follower.is_changing()) {
        status.settled_revision = Some(revision.id.clone());
        status.wave = count(waves.all());
        forget_unused_revisions(status);
        // What is left are new clusters, which have no change to be protected from.
        let unfinished = all.iter().find(|follower| !follower.is_updated());
        unfinished.map_or(Ok(()), |new| Err(failure(new).unwrap_or_else(|| new.holding_up(None))))
    } else if template.spec.paused {
        Err(Waiting::TemplatePaused)
    } else if pass.now.duration_since(pass.snapshot.started).abs() < FIRST_LOOK {
        Err(Waiting::JustStarted)
    } else {
        Rollout { pass, all: &all, waves: waves.all(), revision: &revision, status }.advance()
    };

    let tally = |wave: usize| {
        let members = all.iter().filter(|follower| follower.wave == wave);
        WaveStatus {
            clusters: count(members.clone()),
            updating: count(members.clone().filter(|own| own.has_taken && !own.is_updated())),
            updated: count(members.clone().filter(|own| own.is_updated())),
            failing: count(members.filter(|own| own.has_taken && own.followed.failing)),
        }
    };
    status.waves = (0..waves.all().len()).map(tally).collect();
    outcome
}

fn failure(follower: &Follower<'_>) -> Option<Waiting> {
    let condition = follower.condition().filter(|_| follower.followed.failing)?;
    Some(Waiting::RolloutStopped {
        namespace: follower.namespace.clone(),
        cluster: follower.cluster.title(),
        cause: condition.message.clone(),
        needs_attention: condition.needs_attention(),
    })
}

struct Rollout<'r, 'a> {
    pass: &'r Pass<'a>,
    all: &'r [Follower<'a>],
    waves: &'r [WaveRules],
    revision: &'r TemplateRevision,
    status: &'r mut ClusterTemplateStatus,
}

impl Rollout<'_, '_> {
    fn advance(&mut self) -> Outcome {
        let all = self.all;
        // A cluster that never ran the change says nothing about it.
        let stopped = all.iter().filter(|own| own.has_taken).find_map(failure);
        while stopped.is_none()
            && (self.status.wave as usize) < self.waves.len()
            && self.is_over().is_ok()
        {
            self.status.wave += 1;
        }
        // An undo takes a cluster back to what it has run already, and must not wait for a soak time.
        let begun = self.status.wave as usize;
        let is_due = |follower: &&Follower<'_>| {
            let goes_back = follower.followed.previous_revision.as_ref() == Some(&self.revision.id);
            !follower.has_taken && (goes_back || stopped.is_none() && follower.wave < begun)
        };
        let mut due: Vec<&Follower<'_>> = all.iter().filter(is_due).collect();
        due.sort_by_key(|follower| !follower.is_changing());
        let waits: Vec<Waiting> = due.into_iter().filter_map(|own| self.admit(own).err()).collect();
        if let Some(stopped) = stopped {
            return Err(stopped);
        }
        let changing = all.iter().find(|own| own.has_taken && !own.is_updated());
        let changing = changing.map(|own| own.holding_up(None));
        changing.or(waits.into_iter().next()).map_or_else(|| self.is_over(), Err)
    }

    /// Whether the next wave may begin.
    fn is_over(&self) -> Outcome {
        let latest = (self.status.wave as usize).clamp(1, self.waves.len()) - 1;
        let mut until = Timestamp::MIN;
        for follower in self.all.iter().filter(|follower| follower.wave <= latest) {
            let since = follower.followed.healthy_since.as_ref().filter(|_| follower.has_taken);
            let since = since.ok_or_else(|| follower.holding_up(None))?.0;
            if follower.wave == latest {
                let end = since.saturating_add(self.waves[latest].soak).unwrap_or(Timestamp::MAX);
                let status = follower.cluster.status.as_ref();
                let asleep = status.and_then(|status| status.hibernation.as_ref());
                if follower.cluster.is_hibernating() && asleep.is_some_and(|own| own.since.0 < end)
                {
                    return Err(follower.holding_up(Some(Waiting::Hibernated.to_string())));
                }
                until = until.max(end);
            }
        }
        if self.pass.now < until {
            Err(Waiting::Soaking { wave: latest + 1, until })
        } else {
            Ok(())
        }
    }

    /// Returns what the rollout waits for in that cluster, which is at least that it takes the change.
    fn admit(&mut self, follower: &Follower<'_>) -> Outcome {
        let admitted = &self.status.admitted;
        if admitted.contains(&follower.namespace) {
            return Err(follower.holding_up(None));
        }
        // One that is still busy with an earlier revision has its place already.
        let takes_a_place = |other: &&Follower<'_>| {
            other.wave == follower.wave
                && other.namespace != follower.namespace
                && (admitted.contains(&other.namespace)
                    || other.is_changing() && (other.has_taken || !follower.is_changing()))
        };
        if count(self.all.iter().filter(takes_a_place)) >= self.waves[follower.wave].max_concurrent
        {
            return Ok(());
        }
        self.is_open(follower).map_err(|cause| follower.holding_up(Some(cause.to_string())))?;
        self.status.admitted.push(follower.namespace.clone());
        Err(follower.holding_up(None))
    }

    /// This goes by the calendar that the change brings, so that a change can end a freeze.
    fn is_open(&self, follower: &Follower<'_>) -> Outcome {
        let (snapshot, now) = (self.pass.snapshot, self.pass.now);
        if follower.cluster.is_hibernating() {
            return Err(Waiting::Hibernated);
        }
        let pools = follower.scope.pools.values();
        let next = validation::following(
            follower.cluster,
            pools,
            self.revision,
            &snapshot.sites,
            &snapshot.releases,
        )?;
        if follower.followed.previous_revision.as_ref() == Some(&self.revision.id) {
            return facts::is_unfrozen(&next, now);
        }
        facts::is_open_for_maintenance(&next, now)
    }
}
