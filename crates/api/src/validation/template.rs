//! A ClusterTemplate by itself, and what a cluster becomes with one of its revisions.

use jiff::SignedDuration;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{addons, cluster, machine, names, policy, settings, sites::Sites};
use crate::{
    Cluster, ClusterSpec, ClusterTemplate, FollowedTemplate, NodePool, NodePoolSpec, TemplatePool,
    TemplateRevision, Version, Wave, inheritance, keys, problem::Problem,
};

/// Its status holds up to three revisions beside the spec, and an object may have 1.5 MiB in all.
const LARGEST_REVISION: usize = 256 << 10;

pub struct Waves(Vec<WaveRules>);

pub struct WaveRules {
    selector: Selector,
    pub soak: SignedDuration,
    pub max_concurrent: u32,
}

impl Waves {
    /// The template's own, and then one that selects every cluster.
    pub fn all(&self) -> &[WaveRules] {
        &self.0
    }

    /// The index of the cluster's wave.
    pub fn of(&self, cluster: &Cluster) -> usize {
        let selects = |wave: &WaveRules| wave.selector.matches(cluster.labels());
        self.0.iter().position(selects).unwrap_or_default()
    }
}

pub fn waves(template: &ClusterTemplate) -> Result<Waves, Problem> {
    let parse = |(index, wave): (usize, &Wave)| {
        let field = |name: &str| format!("spec.waves[{index}].{name}");
        let selector = Selector::try_from(wave.selector.clone())
            .map_err(|error| Problem::new(field("selector"), error.to_string()))?;
        let soak = wave.soak.length(&field("soak"))?;
        Ok(WaveRules { selector, soak, max_concurrent: wave.max_concurrent.max(1) })
    };
    let last = Wave::default();
    let all = template.spec.waves.iter().chain([&last]);
    all.enumerate().map(parse).collect::<Result<_, _>>().map(Waves)
}

/// What can be judged with no cluster. A template that leaves `site` or `version` to its clusters is
/// judged in full with each of them.
pub fn template(
    template: &ClusterTemplate,
    sites: &Sites,
    releases: &[Version],
) -> Result<(), Problem> {
    names::dns_label("metadata.name", &template.name_any(), 63)?;
    waves(template)?;
    let spec = &template.spec;
    if json!(spec.revision()).to_string().len() > LARGEST_REVISION {
        let fix = "move its add-ons' manifests into charts or ConfigMaps";
        return Err(Problem::new(
            "spec",
            format!("it is over {} KiB; {fix}", LARGEST_REVISION >> 10),
        ));
    }
    names::distinct("spec.pools", spec.pools.iter().map(|pool| &pool.name))?;
    let alone = ClusterSpec::deserialize(&spec.cluster)
        .map_err(|error| Problem::new("spec.cluster", error.to_string()))?;
    let alone = Cluster::new("any", alone);
    let has_site = !alone.spec.site.is_empty();
    let checked = if has_site && !alone.spec.version.is_empty() {
        cluster::cluster(&alone, sites, releases).map(drop)
    } else {
        cluster::schedules(&alone.spec)
    };
    checked.and_then(|()| all_addons(&alone)).map_err(|problem| within("spec.cluster", problem))?;
    for (index, wanted) in spec.pools.iter().enumerate() {
        let pool = NodePool::new(&wanted.name, wanted.spec.clone());
        let checked = if has_site {
            whole_pool(&pool, &alone, sites)
        } else {
            policy::budget(&pool).map(drop)
        };
        checked.map_err(|problem| match problem.field.as_str() {
            "metadata.name" => Problem::new(format!("spec.pools[{index}].name"), problem.message),
            _ => within(&format!("spec.pools[{index}].spec"), problem),
        })?;
    }
    Ok(())
}

fn within(place: &str, problem: Problem) -> Problem {
    match problem.field.strip_prefix("spec") {
        Some(rest) => Problem::new(format!("{place}{rest}"), problem.message),
        None => problem,
    }
}

fn all_addons(cluster: &Cluster) -> Result<(), Problem> {
    let all = &cluster.spec.addons;
    (0..all.len()).try_for_each(|index| addons::addon(all, index))
}

fn whole_pool(pool: &NodePool, cluster: &Cluster, sites: &Sites) -> Result<(), Problem> {
    machine::node_pool(pool, cluster, sites)?;
    settings::proxy_and_registries("spec.node", &pool.spec.node.proxy_and_registries)
}

/// Returns the cluster as it would be with that revision, unless that would be invalid. `pools` are
/// the ones that it has now.
pub fn following<'a>(
    cluster: &Cluster,
    pools: impl Iterator<Item = &'a NodePool> + Clone,
    revision: &TemplateRevision,
    sites: &Sites,
    releases: &[Version],
) -> Result<Cluster, Problem> {
    let next = with_revision(cluster, revision)?;
    for (name, value) in [("site", &next.spec.site), ("version", &next.spec.version)] {
        if value.is_empty() {
            let fix = "neither the Cluster nor its template has it; add it to one";
            return Err(Problem::new(format!("spec.{name}"), fix));
        }
    }
    if cluster.foundation().is_some() {
        keeps_fixed_fields(&cluster.spec, &next.spec)?;
    }
    cluster::cluster(&next, sites, releases)?;
    all_addons(&next)?;
    for wanted in &revision.pools {
        let stored = pools.clone().find(|pool| pool.name_any() == wanted.name);
        if stored.is_none_or(follows_a_template) {
            let checked =
                pool_from(&next, wanted, stored).and_then(|pool| whole_pool(&pool, &next, sites));
            checked.map_err(|problem| {
                Problem::new(
                    format!("nodepool/{}: {}", wanted.name, problem.field),
                    problem.message,
                )
            })?;
        }
    }
    Ok(next)
}

fn with_revision(cluster: &Cluster, revision: &TemplateRevision) -> Result<Cluster, Problem> {
    let previous_revision = cluster.followed_template().and_then(|before| {
        if before.applied {
            Some(before.revision.clone())
        } else {
            before.previous_revision.clone()
        }
    });
    let mut status = cluster.status.clone().unwrap_or_default();
    status.template = Some(FollowedTemplate {
        name: cluster.spec.template.clone().unwrap_or_default(),
        revision: revision.id.clone(),
        previous_revision,
        cluster: revision.cluster.clone(),
        pools: revision.pools.clone(),
        ..FollowedTemplate::default()
    });
    cluster.with_status(Some(status)).map_err(|error| Problem::new("spec", error.to_string()))
}

fn keeps_fixed_fields(before: &ClusterSpec, after: &ClusterSpec) -> Result<(), Problem> {
    let (before, after) = (json!(before), json!(after));
    let has_changed =
        |path: &&str| inheritance::field(&before, path) != inheritance::field(&after, path);
    inheritance::FIXED_FIELDS.into_iter().find(has_changed).map_or(Ok(()), |path| {
        let fix = "it is fixed when a cluster is created; give new clusters another template";
        Err(Problem::new(format!("spec.{path}"), fix))
    })
}

/// Any other pool is its user's own, even if the template has one of that name.
pub fn follows_a_template(pool: &NodePool) -> bool {
    pool.labels().contains_key(keys::TEMPLATE_LABEL)
}

/// Returns true if a revision once listed the pool, and the one with those pools does not. One that
/// was only labelled by hand is not the template's to delete.
pub fn is_dropped(pool: &NodePool, listed: &[TemplatePool]) -> bool {
    follows_a_template(pool)
        && pool.annotations().contains_key(keys::TEMPLATE_SPEC)
        && listed.iter().all(|wanted| wanted.name != pool.name_any())
}

/// The spec that its template last gave the pool.
pub fn last_given(pool: &NodePool) -> Option<Value> {
    pool.annotations().get(keys::TEMPLATE_SPEC)?.parse().ok()
}

/// The NodePool that a template's pool becomes. What was set by hand on `stored` stays.
pub fn pool_from(
    cluster: &Cluster,
    wanted: &TemplatePool,
    stored: Option<&NodePool>,
) -> Result<NodePool, Problem> {
    let given = json!(wanted.spec);
    let mut pool =
        stored.cloned().unwrap_or_else(|| NodePool::new(&wanted.name, wanted.spec.clone()));
    let own = json!(pool.spec);
    let moved = inheritance::rebase(&own, last_given(&pool).as_ref().unwrap_or(&own), &given);
    pool.spec = NodePoolSpec::deserialize(moved)
        .map_err(|error| Problem::new("spec", error.to_string()))?;
    pool.metadata.namespace = cluster.namespace();
    let template = cluster.followed_template().map(|own| own.name.clone()).unwrap_or_default();
    pool.labels_mut().insert(keys::TEMPLATE_LABEL.to_owned(), template);
    pool.annotations_mut().insert(keys::TEMPLATE_SPEC.to_owned(), given.to_string());
    Ok(pool)
}

/// A message names no more clusters than this.
const MOST_NAMED: usize = 10;

/// Refuses a revision that is invalid for any of the template's clusters, each given with its pools.
/// One that is invalid as it stands has a mistake of its own, and must not hold up the others.
pub fn revision_for_all<'a, P: Iterator<Item = &'a NodePool> + Clone>(
    revision: &TemplateRevision,
    clusters: impl Iterator<Item = (&'a Cluster, P)>,
    sites: &Sites,
    releases: &[Version],
) -> Result<(), Problem> {
    let mut refusals = Vec::new();
    for (cluster, pools) in clusters {
        if let Err(problem) = following(cluster, pools, revision, sites, releases)
            && cluster::cluster(cluster, sites, releases).is_ok()
            && !cluster.awaits_template()
        {
            refusals.push((cluster.title(), problem));
        }
    }
    let Some((first, problem)) = refusals.first() else { return Ok(()) };
    let named: Vec<&str> = refusals.iter().take(MOST_NAMED).map(|(name, _)| &**name).collect();
    let more = match refusals.len() - named.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let names = named.join(", ");
    let message = format!(
        "no cluster is changed, since this is invalid for {names}{more}; {first}: {problem}"
    );
    Err(Problem::new("spec", message))
}
