//! A pool's budgets and windows, and a health check's limits, parsed for the planner.

use jiff::{
    SignedDuration, Timestamp,
    civil::Time,
    tz::{TimeZone, TimeZoneDatabase},
};
use kube::core::Selector;

use super::Problem;
use crate::{Day, MachineHealthCheck, NodePool, Rounding, Window};

pub struct Budget {
    pub surge: u32,
    pub unavailable: u32,
    windows: Vec<OpenHours>,
}

struct OpenHours {
    days: Vec<Day>,
    start: Time,
    length: SignedDuration,
    zone: TimeZone,
}

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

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
    let windows = rollout.windows.iter().enumerate().map(open_hours).collect::<Result<_, _>>()?;
    Ok(Budget { surge, unavailable, windows })
}

fn open_hours((index, window): (usize, &Window)) -> Result<OpenHours, Problem> {
    let field = |name: &str| format!("spec.rollout.windows[{index}].{name}");
    let start = Time::strptime("%H:%M", &window.start).map_err(|_| {
        Problem::new(
            field("start"),
            format!("{:?} is not a time; write one like \"22:30\"", window.start),
        )
    })?;
    let length = window.duration.length(&field("duration"))?;
    if length.is_zero() || length > WEEK {
        return Err(Problem::new(
            field("duration"),
            "a window lasts more than 0s and at most 168h",
        ));
    }
    let name = window.time_zone.as_deref().unwrap_or("UTC");
    let zone = TimeZoneDatabase::bundled().get(name).map_err(|_| {
        Problem::new(
            field("timeZone"),
            format!("unknown time zone {name:?}; write one like Europe/Berlin"),
        )
    })?;
    Ok(OpenHours { days: window.days.clone(), start, length, zone })
}

impl Budget {
    pub fn is_open(&self, now: Timestamp) -> bool {
        self.windows.is_empty() || self.windows.iter().any(|window| window.is_open(now))
    }
}

impl OpenHours {
    /// A window belongs to the day on which it starts, and may run into the following ones.
    fn is_open(&self, now: Timestamp) -> bool {
        let today = now.to_zoned(self.zone.clone()).date();
        let days = std::iter::successors(Some(today), |day| day.yesterday().ok()).take(9);
        days.filter(|day| {
            self.days.is_empty()
                || self.days.iter().any(|d| *d as i8 == day.weekday().to_monday_zero_offset())
        })
        .filter_map(|day| self.zone.to_timestamp(day.to_datetime(self.start)).ok())
        .any(|start| (SignedDuration::ZERO..self.length).contains(&now.duration_since(start)))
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
