//! Gives a new cluster its template, and holds a tenant to that.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{
    Cluster, NodePool, NodePoolSpec, Version, inheritance,
    validation::{self, Problem},
};

use crate::{
    call::Call,
    failure::{Cause, Failure, Result},
};

const FIELD: &str = "spec.template";

impl Call {
    /// Empty for the operator, and for a tenant that may order what it likes.
    pub fn held_to_templates(&self) -> &[String] {
        self.caller.tenant().map_or(&[], |tenant| &tenant.spec.templates)
    }

    /// Returns a new cluster as it will be once it has its template, with that template's pools. The
    /// SECA and GKE APIs cannot name one, so a tenant gets the first of its own that suits the Site.
    pub(super) fn with_template(&self, mut cluster: Cluster) -> Result<(Cluster, Vec<NodePool>)> {
        let (held_to, fleet) = (self.held_to_templates(), self.gateway.view.unscoped());
        if held_to.is_empty() && cluster.spec.template.is_none() {
            return Ok((cluster, Vec::new()));
        }
        let offered =
            fleet.templates.values().filter(|template| self.may_use_template(&template.name_any()));
        let mut suitable = offered.filter(|template| {
            let site = template.spec.cluster["site"].as_str();
            site.is_none_or(|site| site == cluster.spec.site)
                && cluster.spec.template.as_ref().is_none_or(|asked| *asked == template.name_any())
        });
        let rank = |name: String| held_to.iter().position(|own| *own == name);
        let template = suitable.by_ref().min_by_key(|template| rank(template.name_any()));
        let revision = template.and_then(|own| stockman_planner::first_revision(own, &cluster));
        let Some((template, revision)) = template.zip(revision) else {
            let message = format!(
                "no such template is on offer for Site {}; ask the operator",
                cluster.spec.site
            );
            return Err(Cause::Forbidden.at(FIELD, message));
        };
        cluster.spec.template = Some(template.name_any());
        let written =
            without_repetitions(cluster.written_spec(), &revision.cluster, template.name_any())?;
        let cluster = Cluster::from_parts(cluster.metadata, written, None)
            .map_err(|error| Cause::Invalid.with(error.to_string()))?;
        let cluster = validation::following(
            &cluster,
            [].iter(),
            revision,
            &self.offer.sites,
            &self.offer.releases,
        )?;
        let pools =
            revision.pools.iter().map(|wanted| validation::pool_from(&cluster, wanted, None));
        let pools = pools.collect::<std::result::Result<_, Problem>>()?;
        Ok((cluster, pools))
    }

    pub fn may_use_template(&self, name: &str) -> bool {
        self.caller.is_operator() || self.held_to_templates().iter().any(|own| own == name)
    }

    /// The template whose settings this caller may not override in that cluster.
    fn binding_template<'c>(&self, cluster: &'c Cluster) -> Option<&'c String> {
        cluster.spec.template.as_ref().filter(|_| !self.held_to_templates().is_empty())
    }

    pub(super) fn check_overrides(&self, before: &Cluster, after: &Cluster) -> Result<()> {
        let Some(template) = self.binding_template(before) else { return Ok(()) };
        let Some(followed) = before.followed_template() else {
            return Err(Cause::WrongState.with("it is still taking up its template; try again"));
        };
        let (old, new) = (json!(before.spec), json!(after.spec));
        let set = inheritance::leaves(&followed.cluster);
        match set
            .iter()
            .find(|(path, _)| inheritance::at(&old, path) != inheritance::at(&new, path))
        {
            Some((path, value)) => Err(refusal(path, template, value)),
            None => Ok(()),
        }
    }

    pub(super) fn check_pool_change(
        &self,
        cluster: &Cluster,
        before: Option<&NodePool>,
        after: &NodePool,
    ) -> Result<()> {
        let Some(template) = self.binding_template(cluster) else { return Ok(()) };
        let is_a_resize = before.is_some_and(|before| {
            let (replicas, autoscaling) = (after.spec.replicas, after.spec.autoscaling.clone());
            after.spec == NodePoolSpec { replicas, autoscaling, ..before.spec.clone() }
        });
        if is_a_resize {
            return Ok(());
        }
        Err(Cause::Forbidden.with(format!(
            "template {template} decides this cluster's pools, so they can only be resized"
        )))
    }
}

/// A client has to name a version and the like. What agrees with the template is left to that, so
/// that the cluster follows its changes.
fn without_repetitions(mut written: Value, inherited: &Value, template: String) -> Result<Value> {
    for (path, value) in inheritance::leaves(inherited) {
        let asked = inheritance::at(&written, &path);
        if asked.is_null() || path == ["site"] {
            continue;
        }
        if asked != value && !(path == ["version"] && names_the_same_release(asked, value)) {
            return Err(refusal(&path, &template, value));
        }
        if let Some((last, parents)) = path.split_last() {
            let parent = parents.iter().fold(&mut written, |parent, name| &mut parent[*name]);
            parent.as_object_mut().and_then(|fields| fields.remove(*last));
        }
    }
    Ok(written)
}

/// One of the two may name only the minor version.
fn names_the_same_release(one: &Value, other: &Value) -> bool {
    let (one, other) = (one.as_str().unwrap_or_default(), other.as_str().unwrap_or_default());
    [(one, other), (other, one)]
        .iter()
        .any(|(full, name)| full.parse::<Version>().is_ok_and(|release| release.is_named(name)))
}

/// A list may hold the operator's add-ons, which are not the tenant's to read.
fn refusal(path: &[&str], template: &str, value: &Value) -> Failure {
    let to = if value.is_array() { String::new() } else { format!(" to {value}") };
    let message = format!("template {template} sets it{to}, and this tenant is held to that");
    Cause::Forbidden.at(format!("spec.{}", path.join(".")), message)
}
