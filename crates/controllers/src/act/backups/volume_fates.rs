//! What a restore would do with each volume, for a person to read before they confirm it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stockman_api::Fault;
use stockman_planner::Volume;
use stockman_state::{VolumeFate, VolumeNote, VolumeQuery};
use stockman_store::request_fault;

use super::{
    cluster_objects::{Objects, text},
    scratch::Scratch,
    source,
};
use crate::{act::volumes, context::Context, observe::contents};

type Volumes = BTreeMap<String, Volume>;

pub async fn list(context: &Context, query: &VolumeQuery) -> Result<Vec<VolumeNote>, Fault> {
    let source = source::open(context, &query.source).await?;
    let (_scratch, client) = Scratch::reading(context, &source, query.into.as_deref()).await?;
    if let Some(only) = &query.only_namespace
        && Objects::of(&client, "v1", "Namespace")
            .get("", only)
            .await
            .map_err(request_fault)?
            .is_none()
    {
        return Err(source.naming(Fault::invalid(format!("it holds no namespace {only}"))));
    }
    let listed =
        Objects::of(&client, "v1", "PersistentVolume").list("", "").await.map_err(request_fault)?;
    let named = |volume: &Value| (text(volume, "name").to_owned(), contents::volume(volume));
    let then: Volumes = listed.iter().map(named).collect();

    let (mut now, mut on_disk) = (Volumes::new(), Vec::new());
    if let Some(namespace) = &query.into {
        let seen = context.state.scope(namespace).and_then(|scope| scope.contents.clone());
        now.extend(
            seen.iter().flat_map(|seen| &seen.volumes).map(|(name, it)| (name.clone(), it.clone())),
        );
        if let Some(store) = volumes::provided_to(context, &context.cluster(namespace)?).await? {
            on_disk = store.list(namespace).await?;
        }
    }
    let stored: Vec<String> = source.volumes().iter().map(|volume| volume.name.clone()).collect();
    let mut notes = fates(&then, &stored, &now, &on_disk);
    if let Some(only) = &query.only_namespace {
        notes = of_claims(notes, only);
    }
    Ok(notes)
}

fn fates(then: &Volumes, stored: &[String], now: &Volumes, on_disk: &[String]) -> Vec<VolumeNote> {
    let names: BTreeSet<&String> = then.keys().chain(now.keys()).chain(on_disk).collect();
    let note = |name: &String| {
        let fate = match (then.get(name), stored.contains(name), on_disk.contains(name)) {
            (None, ..) => VolumeFate::Newer,
            (Some(volume), ..) if !volume.is_provided => VolumeFate::NotProvided,
            (_, true, true) => VolumeFate::Replaced,
            (_, true, false) => VolumeFate::BroughtBack,
            (_, false, true) => VolumeFate::NotInBackup,
            (_, false, false) => VolumeFate::Lost,
        };
        let claim = then.get(name).or(now.get(name)).and_then(|volume| volume.claim.clone());
        VolumeNote { fate, volume: name.clone(), claim }
    };
    names.into_iter().map(note).collect()
}

/// One namespace is restored claim by claim, so a claim that has been made again gets the old data.
fn of_claims(mut notes: Vec<VolumeNote>, namespace: &str) -> Vec<VolumeNote> {
    let prefix = format!("{namespace}/");
    notes.retain(|note| note.claim.as_ref().is_some_and(|claim| claim.starts_with(&prefix)));
    let has_data = |note: &&VolumeNote| note.fate <= VolumeFate::BroughtBack;
    let restored: BTreeSet<_> =
        notes.iter().filter(has_data).map(|note| note.claim.clone()).collect();
    for note in notes.iter_mut().filter(|note| note.fate == VolumeFate::Newer) {
        if restored.contains(&note.claim) {
            note.fate = VolumeFate::Replaced;
        }
    }
    notes
}

#[cfg(test)]
mod tests {
    use VolumeFate::*;

    use super::*;

    fn volumes(names: &[&str]) -> Volumes {
        let volume = |name: &&str| {
            let claim = Some(format!("shop/{}", name.trim_end_matches('2')));
            (name.to_string(), Volume { claim, is_provided: *name != "cloud", ..Volume::default() })
        };
        names.iter().map(volume).collect()
    }

    #[test]
    fn every_volume_of_the_backup_and_of_the_cluster_is_named_with_its_fate() {
        let then = volumes(&["cloud", "gone", "kept", "lost", "old"]);
        let stored = ["gone", "kept"].map(String::from);
        let on_disk = ["gone2", "kept", "old", "stray"].map(String::from);
        let notes = fates(&then, &stored, &volumes(&["gone2", "kept"]), &on_disk);
        let all = |notes: &[VolumeNote]| Vec::from_iter(notes.iter().map(|note| note.fate));
        assert_eq!(
            all(&notes),
            [NotProvided, BroughtBack, Newer, Replaced, Lost, NotInBackup, Newer]
        );
        assert_eq!(
            all(&of_claims(notes, "shop")),
            [NotProvided, BroughtBack, Replaced, Replaced, Lost, NotInBackup]
        );
    }
}
