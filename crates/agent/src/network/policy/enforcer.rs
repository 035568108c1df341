//! Programs every policy that can be programmed. One that cannot still isolates its pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::{Duration, Instant},
};

use stockman_api::Range;

use super::{
    allowances,
    endpoints::Endpoints,
    isolation,
    table::{self, Ruleset, Table},
    view::{ObjectName, View},
};
use crate::layout::Layout;

/// The kernel may have refused a policy only for a passing lack of memory.
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(60);

/// A policy that is not enforced as it is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub policy: ObjectName,
    pub uid: String,
    pub message: String,
}

pub struct Outcome {
    pub refusals: Vec<Refusal>,
    /// After an error, the kernel has the rules that it had before.
    pub written: io::Result<()>,
}

#[derive(Default)]
pub struct Enforcer {
    table: Table,
    refused_by_kernel: BTreeMap<ObjectName, KernelRefusal>,
}

struct KernelRefusal {
    resource_version: String,
    at: Instant,
    cause: String,
}

impl Enforcer {
    pub fn check_table(&mut self, layout: &Layout) {
        self.table.check(layout);
    }

    pub fn enforce(
        &mut self,
        layout: &Layout,
        view: &View,
        endpoints: &Endpoints<'_>,
        pod_ranges: &[Range],
    ) -> Outcome {
        self.refused_by_kernel.retain(|name, refusal| {
            let version = view.policies.get(name).map(|policy| &policy.resource_version);
            version == Some(&refusal.resource_version) && refusal.at.elapsed() < RETRY_REFUSED_AFTER
        });
        if view.policies.is_empty() {
            let written = self.table.write(layout, &Ruleset::default());
            return Outcome { refusals: Vec::new(), written };
        }

        let isolated = isolation::isolated(view, endpoints);
        let in_use: BTreeSet<&ObjectName> = isolated.values().flatten().copied().collect();
        let mut problems = BTreeMap::new();
        let mut compiled = Vec::new();
        for (name, policy) in &view.policies {
            let allowed = match (&policy.rules, self.refused_by_kernel.get(name)) {
                (Err(problem), _) => Err(problem.clone()),
                (_, Some(refusal)) => Err(refusal.cause.clone()),
                (Ok(rules), None) if in_use.contains(name) => {
                    allowances::compile(name, rules, view, endpoints)
                }
                (Ok(_), None) => continue,
            };
            match allowed {
                Ok(allowed) => compiled.push((name, allowed)),
                Err(problem) => problems.extend([(name, problem)]),
            }
        }
        // If the policies fit one by one and not together, it is the largest that is refused.
        compiled.sort_by_key(|(_, allowed)| allowed.bytes());

        let written = loop {
            let ruleset = isolation::ruleset(&isolated, together(&compiled), pod_ranges);
            let Err(error) = self.table.write(layout, &ruleset) else { break Ok(()) };
            let Some((culprit, cause)) = first_refused(layout, &compiled) else { break Err(error) };
            let (name, _) = compiled.remove(culprit);
            let resource_version = view.policies[name].resource_version.clone();
            problems.insert(name, cause.clone());
            let refusal = KernelRefusal { resource_version, at: Instant::now(), cause };
            self.refused_by_kernel.insert(name.clone(), refusal);
        };

        let refusal = |name: &ObjectName, message| Refusal {
            policy: name.clone(),
            uid: view.policies[name].uid.clone(),
            message,
        };
        let refusals = match &written {
            Ok(()) => {
                let closed = "The policy isolates its pods and allows nothing";
                problems
                    .iter()
                    .map(|(name, cause)| refusal(name, format!("{closed}: {cause}")))
                    .collect()
            }
            Err(error) => {
                let stuck = format!("A node keeps its last rules, and starts no pod: {error}");
                in_use.iter().map(|name| refusal(name, stuck.clone())).collect()
            }
        };
        Outcome { refusals, written }
    }
}

fn together(compiled: &[(&ObjectName, Ruleset)]) -> Ruleset {
    let mut all = Ruleset::default();
    for (_, allowed) in compiled {
        all.add(allowed);
    }
    all
}

/// Finds the first policy that the kernel does not take on top of those before it. Returns `None` if
/// the fault lies with no policy.
fn first_refused(layout: &Layout, compiled: &[(&ObjectName, Ruleset)]) -> Option<(usize, String)> {
    let try_first = |count: usize| table::try_out(layout, &together(&compiled[..count]));
    try_first(0).ok()?;
    let mut cause = try_first(compiled.len()).err()?;
    let (mut taken, mut refused) = (0, compiled.len());
    while refused - taken > 1 {
        let middle = taken.midpoint(refused);
        match try_first(middle) {
            Ok(()) => taken = middle,
            Err(error) => (refused, cause) = (middle, error),
        }
    }
    // With no policy at all, the second trial can fail only by chance.
    (refused > 0).then(|| (taken, cause.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::network::policy::fixtures::{FakeNft, Scene};

    fn scene_with_ports(ports: &[u16]) -> Scene {
        let mut scene = Scene::new();
        for (index, port) in ports.iter().enumerate() {
            scene.running(&format!("n{port}/web"), &format!("10.1.0.{}", index + 2));
            let spec = json!({ "ingress": [{ "ports": [{ "port": port }] }] });
            scene.policy(&format!("n{port}/p"), spec);
        }
        scene
    }

    fn enforce(enforcer: &mut Enforcer, nft: &FakeNft, scene: &Scene) -> (Vec<String>, bool) {
        let outcome = enforcer.enforce(&nft.machine.layout, &scene.view, &scene.endpoints(), &[]);
        let line = |refusal: &Refusal| format!("{} {}", refusal.policy, refusal.message);
        (outcome.refusals.iter().map(line).collect(), outcome.written.is_ok())
    }

    #[test]
    fn a_policy_that_the_kernel_refuses_closes_its_pods_and_the_others_are_programmed() {
        let nft = FakeNft::new();
        let mut scene = scene_with_ports(&[81, 82, 83, 84, 85]);
        let mut enforcer = Enforcer::default();
        nft.refuse("proto-src 8[24]");
        let closed = "The policy isolates its pods and allows nothing: nft: refused";
        let refusals = vec![format!("n82/p {closed}"), format!("n84/p {closed}")];
        assert_eq!(enforce(&mut enforcer, &nft, &scene), (refusals.clone(), true));
        let scripts = nft.take_scripts();
        let last = scripts.rsplit("table inet stockman-policy {").next().unwrap();
        assert!(
            last.contains("chain ingress-10.1.0.3 {\n ct original ip saddr 10.1.0.3 accept\n drop")
        );
        assert!([81, 83, 85].iter().all(|port| last.contains(&format!("proto-src {port} accept"))));

        assert_eq!(enforce(&mut enforcer, &nft, &scene), (refusals.clone(), true));
        assert_eq!(nft.take_scripts(), "");
        scene.policy("n84/p", json!({ "ingress": [{ "ports": [{ "port": 86 }] }] }));
        assert_eq!(enforce(&mut enforcer, &nft, &scene), (refusals[..1].to_vec(), true));
    }

    #[test]
    fn a_kernel_that_takes_no_rules_is_not_blamed_on_a_policy() {
        for missing in ["table", "fib"] {
            let nft = FakeNft::new();
            nft.refuse(missing);
            let stuck = "n81/p A node keeps its last rules, and starts no pod: nft: refused";
            let outcome = enforce(&mut Enforcer::default(), &nft, &scene_with_ports(&[81]));
            assert_eq!(outcome, (vec![stuck.to_owned()], false));
        }
    }

    #[test]
    fn a_cluster_without_policies_has_no_table() {
        let nft = FakeNft::new();
        let mut scene = Scene::new();
        scene.lease("10.1.0.2", None);
        assert_eq!(enforce(&mut Enforcer::default(), &nft, &scene), (Vec::new(), true));
        assert!(nft.take_scripts().ends_with("delete table inet stockman-policy\n"));
    }
}
