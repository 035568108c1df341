//! Renders an add-on before it is applied, against the APIs that its cluster will have.

use std::sync::Arc;

use stockman_api::{Addon, AddonObject, Fault, Source, SourceData};
use stockman_helm::{Apis, Material};
use stockman_state::AddonDryRun;
use stockman_store::request_fault;

use super::{
    addons::{jail, render},
    limits::limited,
    programs,
};
use crate::{context::Context, observe::sources};

/// Returns its objects.
pub async fn dry_run(
    context: &Arc<Context>,
    asked: AddonDryRun,
) -> Result<Vec<AddonObject>, Fault> {
    let AddonDryRun { namespace, version, addon, others, sources } = asked;
    let material = material(context, &namespace, addon, &sources).await?;
    let is_fetched = context.programs.lock().contains_key(&version);
    if !is_fetched {
        programs::fetch(context, version).await?;
    }
    let mut apis = Apis::built_in();
    // A cluster that is away must not keep its manifests from being applied.
    if let Ok(client) = context.cluster_client(&namespace) {
        let served = limited(async { Apis::served_by(&client).await.map_err(Fault::transient) });
        apis.extend(served.await.unwrap_or_default());
    }
    // Rendering the others is slow, so that is done only for a chart that needs more.
    let mut rendered = render(context, &material, version, &apis).await;
    let mut has_learned = true;
    for _ in 0..=others.len() {
        if rendered.is_ok() || !std::mem::take(&mut has_learned) {
            break;
        }
        for addon in others.iter().chain([&material.addon]) {
            let material = self::material(context, &namespace, addon.clone(), &sources).await?;
            // One that is broken is refused when its own turn comes.
            let declared =
                stockman_helm::declared_apis(jail(context).await?, &material, version, &apis).await;
            has_learned |= apis.extend(declared.unwrap_or_default());
        }
        if has_learned {
            rendered = render(context, &material, version, &apis).await;
        }
    }
    rendered.map_err(|error| Fault::invalid(material.describe(&error)))
}

/// A source that is `given` with the add-on comes before the stored one.
async fn material(
    context: &Context,
    namespace: &str,
    addon: Addon,
    given: &[(Source, SourceData)],
) -> Result<Material, Fault> {
    let mut material = Material { addon, sources: given.to_vec() };
    for source in material.addon.sources() {
        let stored = sources::api(context, namespace, &source).get_opt(source.parts().1).await;
        if let Some(object) = stored.map_err(request_fault)? {
            let data = source.data(&object.data);
            material.sources.push((source, data));
        }
    }
    Ok(material)
}
