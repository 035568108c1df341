//! What `apply --prune` deletes: only what the same files applied before, and no longer hold.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, Time};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use stockman_api::{Kind, Object, ObjectKey, keys};

use crate::{Snapshot, objects::Managed};

/// One `-f` argument, under a name that every checkout of the same files gives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSet {
    pub name: String,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reach {
    File,
    Folder,
    Subfolders,
}

impl FileSet {
    /// Whether reading this set would read that file, if it existed.
    pub fn covers(&self, file: &str) -> bool {
        let folder = self.name.trim_end_matches('/');
        let within = file.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/'));
        // A hidden file or folder is read only when it is named.
        let within = within.filter(|rest| rest.split('/').all(|part| !part.starts_with('.')));
        match self.reach {
            Reach::File => file == self.name,
            Reach::Folder => within.is_some_and(|rest| !rest.contains('/')),
            Reach::Subfolders => within.is_some(),
        }
    }
}

/// Returns the file that `apply` last wrote the object from. A copy that was made by any other
/// means, such as a restore, may carry the same annotation and is from no file.
pub fn applied_from(object: &ObjectMeta) -> Option<&str> {
    let field = format!("f:{}", keys::APPLIED_FROM);
    let has_written_it = |entry: &ManagedFieldsEntry| {
        let annotations = entry.fields_v1.as_ref().map(|own| &own.0["f:metadata"]["f:annotations"]);
        entry.manager.as_deref() == Some(keys::FIELD_MANAGER)
            && annotations.is_some_and(|own| own.get(&field).is_some())
    };
    let file = object.annotations.as_ref()?.get(keys::APPLIED_FROM)?;
    object.managed_fields.iter().flatten().any(has_written_it).then_some(file)
}

/// An object of any kind that a file may hold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Title {
    /// As kubectl spells it: `nodepool/workers`.
    pub object: String,
    pub namespace: Option<String>,
}

/// `present` is all that the files hold now.
pub fn is_left_behind(
    title: &Title,
    stored: &ObjectMeta,
    sets: &[FileSet],
    present: &BTreeSet<Title>,
) -> bool {
    // A file may only have overridden a template's pool, which the template would make again.
    let is_a_templates = stored.labels.iter().any(|all| all.contains_key(keys::TEMPLATE_LABEL));
    stored.deletion_timestamp.is_none()
        && !is_a_templates
        && !present.contains(title)
        && applied_from(stored).is_some_and(|file| sets.iter().any(|set| set.covers(file)))
}

/// Objects are deleted in rising order of this, and each stage waits until the one before is gone.
/// A cluster needs its Site and its BackupPolicy to the end, and those need their Secrets.
pub fn stage(kind: Option<Kind>) -> u8 {
    match kind {
        Some(kind) if kind.is_namespaced() => 0,
        Some(_) => 1,
        None => 2,
    }
}

/// Returns those objects as a forecast needs them, and the Machines that the garbage collector
/// would delete with them.
pub fn as_deleted(snapshot: &Snapshot, keys: &[ObjectKey], now: Timestamp) -> Vec<Object> {
    let mut all: Vec<Object> = Vec::new();
    for key in keys.iter().filter(|key| key.kind.is_namespaced()) {
        let Some((object, scope)) = snapshot.get(key).zip(snapshot.scope_at(&key.scope)) else {
            continue;
        };
        if key.kind == Kind::MachineSet {
            let members = scope.machines.values();
            let members =
                members.filter(|own| own.controller_uid() == object.meta().uid.as_deref());
            all.extend(members.cloned().map(Object::from));
        }
        all.push(object);
    }
    for object in &mut all {
        object.meta_mut().deletion_timestamp.get_or_insert(Time(now));
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(name: &str, reach: Reach) -> FileSet {
        FileSet { name: name.to_owned(), reach }
    }

    #[test]
    fn a_set_covers_only_the_files_that_it_would_read() {
        let files =
            ["/a/fleet/x.yaml", "/a/fleet/sub/x.yaml", "/a/fleet/.old/x.yaml", "/a/fleet2/x.yaml"];
        let covered = |set: FileSet| files.map(|file| set.covers(file));
        assert_eq!(covered(set("/a/fleet", Reach::Subfolders)), [true, true, false, false]);
        assert_eq!(covered(set("/a/fleet", Reach::Folder)), [true, false, false, false]);
        assert_eq!(covered(set("/a/fleet/x.yaml", Reach::File)), [true, false, false, false]);
        assert_eq!(covered(set("/a/fleet", Reach::File)), [false; 4]);
    }

    #[test]
    fn only_what_apply_itself_marked_and_the_files_lack_is_left_behind() {
        let stored = |manager: &str| -> ObjectMeta {
            let fields =
                json!({ "f:metadata": { "f:annotations": { "f:stockman.dev/applied-from": {} } } });
            let metadata = json!({
                "annotations": { keys::APPLIED_FROM: "/fleet/x.yaml" },
                "managedFields": [{ "manager": manager, "fieldsV1": fields }],
            });
            serde_json::from_value(metadata).unwrap()
        };
        let title = Title { object: "nodepool/old".to_owned(), namespace: Some("shop".to_owned()) };
        let (own, other) = ([set("/fleet", Reach::Folder)], [set("/other", Reach::Folder)]);
        let (none, it) = (BTreeSet::new(), BTreeSet::from([title.clone()]));
        assert!(is_left_behind(&title, &stored("stockman"), &own, &none));
        assert!(!is_left_behind(&title, &stored("stockman"), &own, &it));
        assert!(!is_left_behind(&title, &stored("stockman"), &other, &none));
        assert!(!is_left_behind(&title, &stored("stockman-manager"), &own, &none));
    }
}
