//! A pool's budgets and windows, and a health check's limits, parsed for the planner.

use jiff::{SignedDuration, Timestamp};
use kube::core::Selector;

use super::{Problem, calendar::Windows};
use crate::{MachineHealthCheck, NodePool, Rounding};

pub struct Budget {
    pub surge: u32,
    pub unavailable: u32,
    pub max_age: Option<SignedDuration>,
    windows: Windows,
}

/// A machine needs some minutes to come up, so with less a pool would never be at rest.
const SHORTEST_MAX_AGE: SignedDuration = SignedDuration::from_mins(10);

pub fn budget(pool: &NodePool) -> Result<Budget, Problem> {
    let (rollout, repair) = (&pool.spec.rollout, &pool.spec.repair);
    let of = |size: u32| -> Result<(u32, u32), Problem> {
        Ok((
            rollout.max_surge.of(size, Rounding::Up, "spec.rollout.maxSurge")?,
            rollout.max_unavailable.of(size, Rounding::Down, "spec.rollout.maxUnavailable")?,
        ))
    };
    if of(100)? == (0, 0) {
        let message = "maxSurge and maxUnavailable are both 0, so no machine could be replaced";
        return Err(Problem::new("spec.rollout", format!("{message}; raise one")));
    }
    pool.spec
        .drain_timeout
        .as_ref()
        .map(|period| period.length("spec.drainTimeout"))
        .transpose()?;
    repair.unhealthy_after.length("spec.repair.unhealthyAfter")?;
    repair.startup_timeout.length("spec.repair.startupTimeout")?;
    repair.max_unhealthy.of(0, Rounding::Down, "spec.repair.maxUnhealthy")?;
    let (surge, unavailable) = of(pool.size().unwrap_or(pool.spec.replicas))?;
    let windows = Windows::parse("spec.rollout.windows", &rollout.windows)?;
    let max_age = pool.spec.max_age.as_ref().map(|age| age.length("spec.maxAge")).transpose()?;
    if max_age.is_some_and(|age| age < SHORTEST_MAX_AGE) {
        return Err(Problem::new("spec.maxAge", "write at least 10m; 30 days are 720h"));
    }
    Ok(Budget { surge, unavailable, max_age, windows })
}

impl Budget {
    pub fn is_open(&self, now: Timestamp) -> bool {
        self.windows.allow(now)
    }
}

pub struct HealthRules<'a> {
    pub selector: Selector,
    /// A Node condition's type and status, and how long that may last.
    pub conditions: Vec<(&'a str, &'a str, SignedDuration)>,
    pub startup: Option<SignedDuration>,
}

pub fn health_check(check: &MachineHealthCheck) -> Result<HealthRules<'_>, Problem> {
    let spec = &check.spec;
    spec.max_unhealthy.of(0, Rounding::Down, "spec.maxUnhealthy")?;
    let selector = Selector::try_from(spec.selector.clone());
    let selector = selector.map_err(|error| Problem::new("spec.selector", error.to_string()))?;
    let mut conditions = Vec::new();
    for (index, rule) in spec.unhealthy_conditions.iter().enumerate() {
        let timeout = rule.timeout.length(&format!("spec.unhealthyConditions[{index}].timeout"))?;
        conditions.push((rule.type_.as_str(), rule.status.as_str(), timeout));
    }
    if let Some(template) = &spec.remediation_template {
        let is_template = template.kind.as_ref().is_some_and(|kind| kind.ends_with("Template"));
        let is_near =
            template.namespace.is_none() || template.namespace == check.metadata.namespace;
        if !is_template || !is_near || template.name.is_none() || template.api_version.is_none() {
            let fix =
                "give the apiVersion, kind and name of a …Template in the check's own namespace";
            return Err(Problem::new("spec.remediationTemplate", fix));
        }
    }
    let startup = spec.node_startup_timeout.length("spec.nodeStartupTimeout")?;
    Ok(HealthRules {
        selector,
        conditions,
        startup: Some(startup).filter(|limit| !limit.is_zero()),
    })
}
