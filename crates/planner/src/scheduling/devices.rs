//! Finds devices on one node for all of a pod's claims.

use std::sync::Arc;

use stockman_devices::{Device, Selector};

use super::{
    FailedPredicate, Pod, SchedulingSimulation, Slot,
    claim::{Claim, Request},
    simulation::Grant,
};

/// The search tries at most this many choices of a device. Claims that need more are taken not to
/// fit.
const MAX_SEARCH_STEPS: u32 = 10_000;

/// One request of one claim, with the matching devices for each of its alternatives.
struct Need<'a> {
    claim: &'a Claim,
    alternatives: Vec<(&'a Request, Vec<usize>)>,
}

struct Search<'s, 'a> {
    slot: &'s Slot<'a>,
    needs: &'s [Need<'a>],
    chosen: Vec<(&'a Claim, &'a Request, usize)>,
    steps_left: u32,
    /// The last need that was reached.
    furthest: usize,
}

impl<'a> Search<'_, 'a> {
    fn meet(&mut self, at: usize) -> bool {
        let Some(need) = self.needs.get(at) else { return true };
        self.furthest = self.furthest.max(at);
        need.alternatives.iter().any(|(request, matching)| {
            let count = request.count.unwrap_or(matching.len().max(1));
            self.pick(at, request, matching, count)
        })
    }

    fn pick(&mut self, at: usize, request: &'a Request, among: &[usize], count: usize) -> bool {
        if count == 0 {
            return self.meet(at + 1);
        }
        let claim = self.needs[at].claim;
        for (index, &device) in
            among.iter().enumerate().take((among.len() + 1).saturating_sub(count))
        {
            self.steps_left = self.steps_left.saturating_sub(1);
            if self.steps_left > 0 && self.allows(claim, request, device) {
                self.chosen.push((claim, request, device));
                if self.pick(at, request, &among[index + 1..], count - 1) {
                    return true;
                }
                self.chosen.pop();
            }
        }
        false
    }

    fn allows(&self, claim: &Claim, request: &Request, device: usize) -> bool {
        let in_use = self.slot.taken.contains(&device)
            || self
                .chosen
                .iter()
                .any(|(_, other, chosen)| *chosen == device && !other.only_watches);
        let holds = |(attribute, requests): &(String, Vec<String>)| {
            let mut peers = self.chosen.iter().filter(|(theirs, other, _)| {
                std::ptr::eq(*theirs, claim) && other.is_under(requests)
            });
            let peer = peers.next().map_or(device, |(.., chosen)| *chosen);
            !request.is_under(requests)
                || self.slot.devices[device].shares(attribute, &self.slot.devices[peer])
        };
        (request.only_watches || !in_use) && claim.constraints.iter().all(holds)
    }
}

impl<'a> SchedulingSimulation<'a> {
    fn selects(&self, selectors: &'a [Selector], device: &Arc<Device>) -> Result<bool, String> {
        let mut memo = self.memo.borrow_mut();
        for selector in selectors {
            let known = memo.entry((&selector.text, Arc::as_ptr(device).addr()));
            if !known
                .or_insert_with(|| {
                    (device.clone(), selector.matches(device).map_err(|error| error.to_string()))
                })
                .1
                .clone()?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_suitable(&self, class: &str, slot: &Slot<'_>) -> bool {
        self.suitable.get(class).is_none_or(|nodes| nodes.matches(&slot.name, &slot.labels))
    }

    fn matching(
        &self,
        claim: &str,
        request: &'a Request,
        slot: &Slot<'_>,
    ) -> Result<Vec<usize>, FailedPredicate> {
        let class = self.demand.classes.get(&request.class);
        let class = class
            .ok_or_else(|| FailedPredicate::Missing(format!("device class {}", request.class)))?;
        let mut found = Vec::new();
        for (at, device) in
            slot.devices.iter().enumerate().filter(|_| self.is_suitable(&request.class, slot))
        {
            if self.selects(class, device).map_err(|cause| FailedPredicate::Cel {
                of: format!("class {}", request.class),
                cause,
            })? && self
                .selects(&request.selectors, device)
                .map_err(|cause| FailedPredicate::Cel { of: format!("claim {claim}"), cause })?
            {
                found.push(at);
            }
        }
        Ok(found)
    }

    pub(super) fn allocate(&self, pod: &'a Pod, at: usize) -> Result<Grant<'a>, FailedPredicate> {
        let slot = &self.slots[at];
        let mut grant = Grant::default();
        let mut needs = Vec::new();
        let mut names = Vec::new();
        for name in &pod.device_claims {
            let claim = self
                .demand
                .claims
                .get(name)
                .ok_or_else(|| FailedPredicate::Missing(format!("claim {name}")))?;
            let is_usable = match (&claim.allocation, self.granted.get(name.as_str())) {
                (Some(nodes), _) => {
                    nodes.as_ref().is_none_or(|selector| selector.matches(&slot.name, &slot.labels))
                }
                (None, Some(there)) => *there == at,
                (None, None) if grant.claims.contains(&name.as_str()) => true,
                (None, None) => {
                    for alternatives in &claim.requests {
                        let each = alternatives
                            .iter()
                            .map(|request| Ok((request, self.matching(name, request, slot)?)));
                        needs.push(Need {
                            claim,
                            alternatives: each.collect::<Result<_, FailedPredicate>>()?,
                        });
                        names.push(name);
                    }
                    grant.claims.push(name);
                    true
                }
            };
            if !is_usable {
                return Err(FailedPredicate::Allocated(name.clone()));
            }
        }
        let mut search = Search {
            slot,
            needs: &needs,
            chosen: Vec::new(),
            steps_left: MAX_SEARCH_STEPS,
            furthest: 0,
        };
        if search.meet(0) {
            grant.devices.extend(
                search
                    .chosen
                    .iter()
                    .filter(|(_, request, _)| !request.only_watches)
                    .map(|(.., device)| device),
            );
            return Ok(grant);
        }
        let class = needs[search.furthest]
            .alternatives
            .first()
            .map(|(request, _)| request.class.clone())
            .unwrap_or_default();
        Err(match self.is_suitable(&class, slot) {
            true => FailedPredicate::Devices { claim: names[search.furthest].clone(), class },
            false => FailedPredicate::Unsuitable(class),
        })
    }
}
