//! `restore cluster`: in place, one namespace of it, after its deletion, or as a copy.

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{
    BackupName, BackupRef, Cluster, NamespaceRestore, NamespaceRestorePhase, Object, ObjectKey,
    Restore, RestoreMode, RiskyStep, Version, keys,
};
use stockman_server::recovery::{CLUSTER_DRAFT, CLUSTER_FROM_BACKUP, RESTORE_CHECK};
use stockman_state::{ClusterDraft, CopyAs, NewCluster, RestoreKind, VolumeQuery};

use super::{other_home, progress, volumes};
use crate::{
    backups,
    cli::RestoreCluster,
    session::{Location, NEEDS_THE_HOST, Session},
    target,
    terminal::{confirm, printable, say},
    wait::{self, Goal},
};

pub async fn restore(location: &Location, args: RestoreCluster) -> Result<()> {
    if let Some(key_file) = &args.key {
        let Location::Home(home) = location else { bail!(NEEDS_THE_HOST) };
        let (session, source) = other_home::adopt(home, key_file, &args).await?;
        return make_cluster(&session, source, &args).await;
    }
    let session = Session::open(location).await?;
    let mut living = backups::living(&session, &args.cluster).await?;
    if let Some(going) = living.take_if(|cluster| cluster.metadata.deletion_timestamp.is_some()) {
        wait::until(&session, Goal::Gone, &[key_of(&going)], args.wait_limit).await?;
    }
    let unfinished = living.as_ref().and_then(unfinished_restore).filter(|begun| {
        args.copy.is_none()
            && args.only_namespace.is_none()
            && args.backup.as_ref().is_none_or(|named| named.to_string() == begun.backup)
    });
    if let (Some(cluster), Some(begun)) = (&living, unfinished) {
        say!("{} is being restored from {} already.", key_of(cluster), begun.backup)?;
        return finish(&session, &key_of(cluster), &begun, &args).await;
    }
    let source = choose_backup(&session, living.as_ref(), &args).await?;
    match (living.filter(|_| args.copy.is_none()), &args.only_namespace) {
        (Some(cluster), Some(only)) => one_namespace(&session, &cluster, source, only, &args).await,
        (Some(cluster), None) => in_place(&session, &cluster, source, &args).await,
        (None, Some(_)) => {
            bail!("that cluster is deleted; restore all of it, without --only-namespace")
        }
        (None, None) => make_cluster(&session, source, &args).await,
    }
}

fn key_of(cluster: &Cluster) -> ObjectKey {
    Object::from(cluster.clone()).key()
}

fn unfinished_restore(cluster: &Cluster) -> Option<Restore> {
    cluster.requested_restore().or(cluster.restore().filter(|restore| !restore.done).cloned())
}

async fn choose_backup(
    session: &Session,
    living: Option<&Cluster>,
    args: &RestoreCluster,
) -> Result<BackupRef> {
    let policy = args.policy.as_deref();
    if let Some(named) = &args.backup {
        return backups::holding(session, policy, named).await;
    }
    if let Some(cluster) = living {
        let policy = backups::chosen_policy(session, policy).await?;
        let mut held = backups::held_by(session, &policy).await?;
        // What a restore has just replaced is not what the user wants back, unless they name it.
        held.retain(|name| {
            name.folder == cluster.backup_folder() && name.before != Some(RiskyStep::Restore)
        });
        let latest = held.iter().rfind(|name| name.before.is_none()).or(held.last());
        let none = || {
            format!(
                "backuppolicy/{policy} holds no backup of {}; see `stockman backup list`",
                key_of(cluster)
            )
        };
        return Ok(BackupRef::new(&policy, latest.with_context(none)?));
    }
    let mut records = backups::deleted(session, &args.cluster).await?;
    records.retain(|record| record.is_restorable());
    let last = records.pop().and_then(|record| record.spec.backup);
    if let Some(last) = last.filter(|last| policy.is_none_or(|policy| policy == last.policy)) {
        return Ok(last);
    }
    match backups::unrecorded(session, &args.cluster, policy).await?.into_iter().next() {
        Some((source, _)) => Ok(source),
        // This fails, and names the clusters that there are.
        None => Err(target::cluster(session, &args.cluster)
            .await
            .err()
            .context("it has just been made")?)
        .context("no backup of such a cluster is kept"),
    }
}

fn taken(source: &BackupRef) -> Result<String> {
    Ok(format!("{:.0}", source.backup.parse::<BackupName>()?.taken))
}

fn ask(args: &RestoreCluster) -> Result<()> {
    if args.confirm.yes { Ok(()) } else { confirm() }
}

/// Returns the release that the backup was taken at.
async fn check(session: &Session, key: &ObjectKey, source: &BackupRef) -> Result<Version> {
    session
        .operator()
        .await?
        .post(&format!("{RESTORE_CHECK}/{}", target::namespace_of(key)?), source)
        .await
}

async fn in_place(
    session: &Session,
    cluster: &Cluster,
    source: BackupRef,
    args: &RestoreCluster,
) -> Result<()> {
    let key = key_of(cluster);
    let version = check(session, &key, &source).await?;
    let (mode, kind) = match args.keep_volumes {
        true => (RestoreMode::KeepVolumes, RestoreKind::KeepVolumes),
        false => (RestoreMode::InPlace, RestoreKind::InPlace),
    };
    let restore = Restore::new(cluster.restore_generation() + 1, source.clone(), mode);
    let mut patch = json!({ "metadata": { "uid": cluster.uid(), "annotations": { keys::RESTORE: restore.request() } } });

    say!(
        "This destroys the control-plane machines of {key}, and all that was written after {}.",
        taken(&source)?
    )?;
    let undoes_upgrade =
        args.backup.as_ref().is_some_and(|named| named.before == Some(RiskyStep::Upgrade));
    if undoes_upgrade && !version.is_named(&cluster.spec.version) {
        say!("It goes back to Kubernetes {version}, and its pools replace their later machines.")?;
        patch["spec"] = json!({ "version": version });
    }
    volumes::show(
        session,
        &VolumeQuery { source, into: cluster.namespace(), only_namespace: None },
        kind,
    )
    .await?;
    say!(
        "A backup is taken first. If none can be, the old control plane's disks are kept, and no volume is overwritten."
    )?;
    ask(args)?;
    target::merge(session, &key, patch).await?;
    finish(session, &key, &restore, args).await
}

async fn make_cluster(session: &Session, source: BackupRef, args: &RestoreCluster) -> Result<()> {
    let clusters = session.list::<Cluster>().await?;
    let namespace =
        args.copy.clone().unwrap_or(source.backup.parse::<BackupName>()?.namespace().to_owned());
    // An earlier run of this command may have been cut short.
    if let Some(resident) =
        clusters.iter().find(|cluster| cluster.namespace().as_ref() == Some(&namespace))
        && let Some(begun) = resident.requested_restore().or(resident.restore().cloned())
        && begun.mode.makes_cluster()
        && (begun.source() == source
            || !begun.done && begun.backup.split('/').next() == source.backup.split('/').next())
    {
        return finish(session, &key_of(resident), &begun, args).await;
    }
    let copy = args.copy.clone().map(|name| CopyAs { name, endpoint: args.endpoint.clone() });
    let (asked, operator) =
        (NewCluster { source: source.clone(), copy }, session.operator().await?);
    let ClusterDraft { cluster, pools, keeps_endpoint } =
        operator.post(CLUSTER_DRAFT, &asked).await?;
    let (key, taken) = (key_of(&cluster), taken(&source)?);
    let restore =
        cluster.requested_restore().context("the manager is of another release; restart it")?;

    let workers: u32 = pools.iter().map(|pool| pool.spec.replicas).sum();
    let kind = if args.copy.is_some() {
        say!(
            "This makes {key} from the backup of {taken}, with {workers} workers and keys of its own."
        )?;
        say!("Its pods start, with the original's Secrets, and can reach whatever those open.")?;
        RestoreKind::Copy
    } else {
        ensure!(
            backups::cluster_name(&args.cluster).is_none_or(|meant| meant == key.name),
            "{}: it is a backup of {key}; name that, or make a copy with `--as`",
            source.backup
        );
        say!("This brings back {key} as it was at {taken}, with {workers} new workers.")?;
        if !keeps_endpoint {
            say!(
                "Its Site no longer has its address, so it gets a new endpoint, and its kubeconfigs need that."
            )?;
        }
        RestoreKind::Revival
    };
    volumes::show(session, &VolumeQuery { source, into: None, only_namespace: None }, kind).await?;
    ask(args)?;
    operator.post::<()>(CLUSTER_FROM_BACKUP, &asked).await?;
    finish(session, &key, &restore, args).await
}

async fn finish(
    session: &Session,
    key: &ObjectKey,
    asked: &Restore,
    args: &RestoreCluster,
) -> Result<()> {
    let is_done = |cluster: &Cluster| {
        cluster.restore().is_some_and(|it| it.done && it.number >= asked.number)
    };
    let cluster = progress::until(session, key, args.wait_limit, is_done).await?;
    progress::until_settled(session, key, args.wait_limit, asked.mode.makes_cluster()).await?;
    say!("{key} is restored from {}", asked.backup)?;
    match cluster.restore().and_then(|restore| restore.undo.as_ref()) {
        Some(undo) => say_how_to_undo(key, undo, ""),
        None if asked.mode.makes_cluster() => Ok(()),
        None => Ok(say!(
            "No backup could be taken first. So the volumes that existed keep their data, and any old control-plane machine is stopped and kept; see `stockman get sites`."
        )?),
    }
}

fn say_how_to_undo(key: &ObjectKey, undo: &BackupRef, flags: &str) -> Result<()> {
    let namespace = target::namespace_of(key)?;
    let place = if namespace == key.name { String::new() } else { format!(" -n {namespace}") };
    Ok(say!(
        "To undo that: stockman restore cluster {}{place} --backup {}{flags}",
        key.name,
        undo.backup
    )?)
}

async fn one_namespace(
    session: &Session,
    cluster: &Cluster,
    source: BackupRef,
    only: &str,
    args: &RestoreCluster,
) -> Result<()> {
    let key = key_of(cluster);
    ensure!(
        NamespaceRestore::may_name(only),
        "--only-namespace {only:?} is no namespace's name, or is Kubernetes' own; name another, or restore the whole cluster"
    );
    let is_unfinished = |begun: &NamespaceRestore| begun.phase != NamespaceRestorePhase::Done;
    let begun = cluster
        .requested_namespace_restore()
        .or(cluster.namespace_restore().cloned().filter(is_unfinished));
    let asked = match begun {
        Some(begun) if begun.namespace == only => begun,
        Some(begun) => {
            bail!("namespace {} is being restored; wait for that to end", begun.namespace)
        }
        None => {
            check(session, &key, &source).await?;
            let taken = taken(&source)?;
            let query = VolumeQuery {
                source: source.clone(),
                into: cluster.namespace(),
                only_namespace: Some(only.to_owned()),
            };
            say!(
                "This stops the pods of namespace {only} in {key}, and takes its objects back to {taken}."
            )?;
            volumes::show(session, &query, RestoreKind::OneNamespace).await?;
            ask(args)?;
            let asked = NamespaceRestore::new(cluster.next_namespace_restore(), source, only);
            let annotations = json!({ keys::RESTORE_NAMESPACE: asked.request() });
            target::merge(
                session,
                &key,
                json!({ "metadata": { "uid": cluster.uid(), "annotations": annotations } }),
            )
            .await?;
            asked
        }
    };
    let is_done = |cluster: &Cluster| {
        cluster
            .namespace_restore()
            .is_some_and(|it| it.number >= asked.number && !is_unfinished(it))
    };
    let cluster = progress::until(session, &key, args.wait_limit, is_done).await?;
    let done = cluster.namespace_restore().unwrap_or(&asked);
    if done.problems.is_empty() {
        say!("Namespace {only} of {key} is restored from {}", asked.source.backup)?;
    }
    done.undo
        .iter()
        .try_for_each(|undo| say_how_to_undo(&key, undo, &format!(" --only-namespace {only}")))?;
    let problems: Vec<String> = done.problems.iter().map(|problem| printable(problem)).collect();
    ensure!(
        problems.is_empty(),
        "not all of namespace {only} is restored:\n  {}",
        problems.join("\n  ")
    );
    Ok(())
}
