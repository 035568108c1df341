//! What becomes of each object that leaves an add-on, whether that is changed, renamed or removed.

use serde::{Deserialize, Serialize};
use stockman_api::{AddonObject, Cluster, Object};

use crate::{Scope, Snapshot};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Delete,
    /// It can hold users' data.
    Keep,
    /// To the add-on of that name, which has it now.
    HandOver(String),
}

/// Kubernetes' own groups, but for `*.k8s.io`. Any other kind is a custom resource.
const SHORT_GROUPS: [&str; 5] = ["", "apps", "autoscaling", "batch", "policy"];
/// Those of `*.k8s.io` whose objects are only configuration. Others, such as snapshots, are not.
const CONFIGURATION_GROUPS: [&str; 11] = [
    "admissionregistration",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "scheduling",
    "storage",
];

/// Only kinds that are known to hold nothing may go. A custom resource may stand for a database, and
/// a Secret may have the only copy of its password.
pub fn can_hold_data(object: &AddonObject) -> bool {
    let group = object.group.as_str();
    let is_built_in = SHORT_GROUPS.contains(&group)
        || group.strip_suffix(".k8s.io").is_some_and(|name| CONFIGURATION_GROUPS.contains(&name));
    let stores = ["Namespace", "PersistentVolume", "PersistentVolumeClaim", "Secret"];
    !is_built_in || stores.contains(&object.kind.as_str()) || object.owns_claims
}

/// `others` are the add-ons that stay or come, each with the objects that it is to have.
pub fn fate<'a>(
    object: &AddonObject,
    mut others: impl Iterator<Item = (&'a str, &'a [AddonObject])>,
) -> Fate {
    match others.find(|(_, objects)| contains(objects, object)) {
        Some((name, _)) => Fate::HandOver(name.to_owned()),
        None if can_hold_data(object) => Fate::Keep,
        None => Fate::Delete,
    }
}

pub fn contains(objects: &[AddonObject], object: &AddonObject) -> bool {
    objects.iter().any(|other| other.is(object))
}

pub fn is_discarded(cluster: &Cluster, object: &AddonObject) -> bool {
    cluster.spec.discard_addon_objects.contains(&object.to_string())
}

/// The objects that an add-on would have if some manifests were applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddonRendering {
    /// The Cluster's.
    pub namespace: String,
    pub addon: String,
    pub objects: Vec<AddonObject>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonChange {
    /// The Cluster's.
    pub namespace: String,
    /// Absent for an object that left its add-on earlier.
    pub addon: Option<String>,
    pub object: String,
    pub fate: Fate,
}

/// For `plan`: every object that leaves an add-on. `renderings` are of the add-ons that change.
/// An error names an add-on whose objects are not known yet.
pub fn forecast_addons(
    snapshot: &Snapshot,
    applied: &[Object],
    renderings: &[AddonRendering],
) -> Result<Vec<AddonChange>, crate::Waiting> {
    let mut changes = Vec::new();
    for (namespace, scope) in &snapshot.scopes {
        let given = applied.iter().find_map(|object| match object {
            Object::Cluster(cluster) if cluster.metadata.namespace.as_ref() == Some(namespace) => {
                Some(&**cluster)
            }
            _ => None,
        });
        let rendered: Vec<_> =
            renderings.iter().filter(|rendering| rendering.namespace == *namespace).collect();
        let stored = scope.cluster().filter(|_| !rendered.is_empty());
        if let Some(cluster) = given.or(stored) {
            changes.extend(leaving(namespace, scope, cluster, &rendered)?);
        }
    }
    Ok(changes)
}

fn leaving(
    namespace: &str,
    scope: &Scope,
    cluster: &Cluster,
    renderings: &[&AddonRendering],
) -> Result<Vec<AddonChange>, crate::Waiting> {
    let Some(status) = scope.cluster().and_then(|stored| stored.status.as_ref()) else {
        return Ok(Vec::new());
    };
    let objects_of =
        |name: &String| match renderings.iter().find(|rendering| rendering.addon == *name) {
            Some(rendering) => Some(&rendering.objects[..]),
            None => scope.addon_surveys.get(name)?.rendered.as_deref(),
        };
    let wanted: Vec<(&str, &[AddonObject])> = (cluster.spec.addons.iter())
        .filter_map(|addon| Some((addon.name.as_str(), objects_of(&addon.name)?)))
        .collect();
    let change = |addon: Option<&String>, object: &AddonObject, fate: Fate| AddonChange {
        namespace: namespace.to_owned(),
        addon: addon.cloned(),
        object: object.to_string(),
        fate: if fate == Fate::Keep && is_discarded(cluster, object) { Fate::Delete } else { fate },
    };
    let mut changes = Vec::new();
    for release in &status.addons {
        let mut specs = cluster.spec.addons.iter();
        let stays =
            specs.any(|addon| addon.name == release.name && addon.namespace() == release.namespace);
        let to_have = objects_of(&release.name).filter(|_| stays);
        let Some(survey) = scope.addon_surveys.get(&release.name) else {
            if stays && to_have.is_none() || release.installed.is_none() {
                continue;
            }
            let cause = Box::new(crate::Waiting::SurveyingAddon);
            return Err(crate::Waiting::OnAddon { name: release.name.clone(), cause });
        };
        let leaves = |object: &&AddonObject| {
            !stays || to_have.is_some_and(|rendered| !contains(rendered, object))
        };
        for object in survey.installed.iter().filter(leaves) {
            changes.push(change(Some(&release.name), object, fate(object, wanted.iter().copied())));
        }
    }
    let is_marked_for_deletion = |object: &&AddonObject| {
        is_discarded(cluster, object) && fate(object, wanted.iter().copied()) == Fate::Keep
    };
    changes.extend(
        status
            .kept_objects
            .iter()
            .filter(is_marked_for_deletion)
            .map(|object| change(None, object, Fate::Keep)),
    );
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        AddonSurvey, Waiting,
        fixtures::{Fleet, NAMESPACE, cluster},
    };

    fn object(group: &str, kind: &str) -> AddonObject {
        let group = group.to_owned();
        let kind = kind.to_owned();
        AddonObject { group, kind, namespace: None, name: "x".to_owned(), owns_claims: false }
    }

    #[test]
    fn only_kinds_that_are_known_to_hold_nothing_are_deleted() {
        let alone = |object: &AddonObject| fate(object, std::iter::empty());
        for (group, kind) in [
            ("", "Namespace"),
            ("", "PersistentVolumeClaim"),
            ("", "PersistentVolume"),
            ("", "Secret"),
            ("apiextensions.k8s.io", "CustomResourceDefinition"),
            ("snapshot.storage.k8s.io", "VolumeSnapshot"),
            ("databases.example.com", "Deployment"),
        ] {
            assert_eq!(alone(&object(group, kind)), Fate::Keep, "{kind}");
        }
        for (group, kind) in
            [("", "Service"), ("apps", "StatefulSet"), ("rbac.authorization.k8s.io", "Role")]
        {
            assert_eq!(alone(&object(group, kind)), Fate::Delete, "{kind}");
        }
        let with_claims = AddonObject { owns_claims: true, ..object("apps", "StatefulSet") };
        assert_eq!(alone(&with_claims), Fate::Keep);
    }

    #[test]
    fn an_object_that_another_add_on_has_is_handed_over() {
        let service = AddonObject { namespace: Some("shop".to_owned()), ..object("", "Service") };
        let elsewhere = [AddonObject { namespace: Some("other".to_owned()), ..service.clone() }];
        let same = [service.clone()];
        let others = [("moved", &elsewhere[..]), ("renamed", &same[..])];
        assert_eq!(fate(&service, others.into_iter()), Fate::HandOver("renamed".to_owned()));
        assert_eq!(fate(&service, others[..1].iter().copied()), Fate::Delete);
    }

    #[test]
    fn plan_shows_the_fate_of_each_object_once_its_release_has_been_surveyed() {
        let mut fleet = Fleet::new();
        let release = json!({ "name": "old", "namespace": "shop", "installed": stockman_api::Digest::of("old") });
        fleet.add(cluster(json!({ "status": { "addons": [release] } })));
        let [service, settings, secret] =
            ["Service", "ConfigMap", "Secret"].map(|kind| object("", kind));
        let renderings = [AddonRendering {
            namespace: NAMESPACE.to_owned(),
            addon: "new".to_owned(),
            objects: vec![service.clone()],
        }];
        let fates = |fleet: &Fleet, discarded: &[String]| -> Result<Vec<Fate>, Waiting> {
            let spec = json!({ "addons": [{ "name": "new" }], "discardAddonObjects": discarded });
            let changes = forecast_addons(
                &fleet.snapshot,
                &[cluster(json!({ "spec": spec })).into()],
                &renderings,
            )?;
            Ok(changes.into_iter().map(|change| change.fate).collect())
        };
        assert_eq!(fates(&fleet, &[]).unwrap_err().root(), &Waiting::SurveyingAddon);

        let installed = vec![service, settings, secret.clone()];
        fleet
            .scope()
            .addon_surveys
            .insert("old".to_owned(), AddonSurvey { installed, ..Default::default() });
        assert_eq!(
            fates(&fleet, &[]),
            Ok(vec![Fate::HandOver("new".to_owned()), Fate::Delete, Fate::Keep])
        );
        assert_eq!(fates(&fleet, &[secret.to_string()]).unwrap()[2], Fate::Delete);
    }
}
