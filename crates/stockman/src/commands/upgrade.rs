//! `upgrade`.

use anyhow::{Context, Result};
use serde_json::json;
use stockman_api::{Cluster, Object, Site, keys, validation};

use crate::{
    cli::Upgrade,
    progress,
    session::{Location, Session},
    target,
    terminal::{note, print_data, say},
    wait,
};

pub async fn upgrade(location: &Location, args: Upgrade) -> Result<()> {
    let session = Session::open(location).await?;
    let mut cluster = target::cluster(&session, &args.cluster).await?;
    let key = Object::from(cluster.clone()).key();
    let releases = session.releases().await?;
    let Some(to) = args.to else {
        let runs =
            cluster.foundation().with_context(|| format!("{key} has no version yet"))?.version;
        let newer = releases.iter().copied().filter(|release| *release > runs);
        let refusal = |cluster: &Cluster, to| {
            validation::upgrade(cluster, to, &releases).err().map(|problem| problem.message)
        };
        let choices: Vec<_> = newer.map(|to| (to, refusal(&cluster, to))).collect();
        if let Some(format) = args.output {
            let choices: Vec<_> = choices.iter().map(|(to, cause)| json!({ "version": to, "possible": cause.is_none(), "cause": cause })).collect();
            return print_data(&json!({ "version": runs, "releases": choices }), format);
        }
        say!(
            "{key} runs {runs}.{}",
            if choices.is_empty() { " The catalogue has nothing newer." } else { "" }
        )?;
        return Ok(choices.iter().try_for_each(|(to, cause)| {
            say!("  {to}  {}", cause.as_deref().unwrap_or("possible"))
        })?);
    };
    // Naming the version that its template asks for already must not take it out of that template's hands.
    let is_inherited =
        cluster.spec.template.is_some() && cluster.written_spec()["version"].is_null();
    let overrides = !is_inherited || cluster.spec.version != to;
    cluster.spec.version.clone_from(&to);
    let sites = session
        .list::<Site>()
        .await?
        .into_iter()
        .map(|site| (kube::ResourceExt::name_any(&site), site))
        .collect();
    let version =
        validation::cluster(&cluster, &sites, &releases).with_context(|| key.to_string())?.version;
    // From another host, the manager fetches it before it changes anything.
    if let Some((home, _)) = session.home() {
        progress::fetch(home, &home.catalogue()?, version).await?;
    }
    let mut patch = json!({});
    if overrides {
        patch["spec"] = json!({ "version": to });
    }
    if args.skip_checks {
        patch["metadata"] = json!({ "annotations": { keys::SKIP_UPGRADE_CHECKS: version } });
    }
    target::merge(&session, &key, patch).await?;
    if is_inherited && overrides {
        note!("It now has a spec.version of its own, and follows its template's no more.");
    }
    say!("{key} goes to {version}")?;
    if args.wait {
        wait::for_cluster(&session, key, args.wait_limit).await?;
    }
    Ok(())
}
