//! The same explanation as `stockman why`.

use stockman_api::{Kind, ObjectKey, ScopeKey, TenantRole};
use stockman_gateways::{Cause, Result};
use stockman_planner::Explanation;

use crate::{visibility::cluster_in, visit::Visit};

fn kind_named(word: &str, is_offered: impl Fn(&Kind) -> bool) -> Result<Kind> {
    let kind = Kind::ALL.iter().copied().filter(is_offered).find(|known| known.to_string() == word);
    kind.ok_or(Cause::NotFound.with("there is no such kind"))
}

pub async fn why_in_cluster(
    visit: &Visit,
    namespace: String,
    kind: &str,
    name: String,
) -> Result<Explanation> {
    cluster_in(&visit.call, &namespace, TenantRole::Viewer)?;
    let kind = kind_named(kind, |kind| kind.is_namespaced())?;
    visit
        .shared
        .planner
        .explain(ObjectKey { kind, scope: ScopeKey::Namespace(namespace), name })
        .await
}

pub async fn why_in_fleet(visit: &Visit, kind: &str, name: String) -> Result<Explanation> {
    let kind = kind_named(kind, |kind| !kind.is_namespaced() && visit.call.caller.is_operator())?;
    visit.shared.planner.explain(ObjectKey { kind, scope: ScopeKey::Global, name }).await
}
