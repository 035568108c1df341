//! `delete`.

use anyhow::{Result, ensure};
use kube::api::DeleteParams;
use stockman_api::{Cluster, Kind, Object, ObjectKey};
use stockman_store::{ignore_not_found, store_api};

use crate::{
    cli::Delete,
    home::Home,
    session::Session,
    target,
    terminal::{confirm, is_interactive, note, say},
    wait::{self, Goal},
};

pub async fn delete(home: &Home, args: Delete) -> Result<()> {
    let session = Session::open(home).await?;
    let mut keys = target::named(&session, &args.selection).await?;
    // Clusters first, so that their pools are not drained for nothing.
    keys.sort_by_key(|key| key.kind != Kind::Cluster);
    let clusters: Vec<&ObjectKey> = keys.iter().filter(|key| key.kind == Kind::Cluster).collect();
    for key in keys.iter().filter(|key| clusters.iter().all(|cluster| cluster.scope != key.scope)) {
        refuse_if_it_would_hang(&session, key, &clusters).await?;
    }
    if !clusters.is_empty() && !args.confirm.yes && is_interactive() {
        let names: Vec<String> = clusters.iter().map(ToString::to_string).collect();
        note!("This destroys {}, with all machines and data.", names.join(" and "));
        confirm()?;
    }
    request(&session, &keys).await?;
    if args.wait {
        wait::until(&session, Goal::Gone, &keys, args.wait_limit).await?;
    }
    Ok(keys.iter().try_for_each(|key| say!("{key} deleted"))?)
}

/// The manager would hold these back for good, and a deletion cannot be taken back.
async fn refuse_if_it_would_hang(
    session: &Session,
    key: &ObjectKey,
    going: &[&ObjectKey],
) -> Result<()> {
    if key.kind != Kind::Site {
        return Ok(());
    }
    for cluster in session.list::<Cluster>().await? {
        if cluster.uses_site(&key.name) {
            let user = Object::from(cluster).key();
            ensure!(going.contains(&&user), "{key} is in use by {user}; delete that first");
        }
    }
    Ok(())
}

pub async fn request(session: &Session, keys: &[ObjectKey]) -> Result<()> {
    for key in keys {
        let api = store_api(&session.store, key.kind, key.scope.namespace());
        ignore_not_found(api.delete(&key.name, &DeleteParams::background()).await)?;
    }
    Ok(())
}
