//! A simulated Helm. Like the real one, it deletes whatever leaves a release unless it is told not to.

use jiff::Timestamp;
use stockman_api::{Addon, AddonObject, Digest};
use stockman_checker::{Action, Checker};
use stockman_planner::{AddonFinding, AddonReport, AddonSurvey, Scope, Task};

use crate::{
    Reality,
    helm_state::{Helm, ReleaseKey},
};

/// `spec` is `name@namespace=Kind/name,Kind/namespace/name`. The objects stand in for its manifests.
pub fn addon(spec: &str) -> Addon {
    let (release, objects) = spec.split_once('=').unwrap();
    let (name, namespace) = release.split_once('@').unwrap();
    let (namespace, manifests) = (Some(namespace.to_owned()), Some(objects.to_owned()));
    Addon { name: name.to_owned(), namespace, manifests, ..Addon::default() }
}

fn render(addon: &Addon) -> Vec<AddonObject> {
    let object = |text: &str| {
        let parts: Vec<&str> = text.split('/').collect();
        let group = match parts[0] {
            "Database" => "example.com",
            "CustomResourceDefinition" => "apiextensions.k8s.io",
            _ => "",
        };
        AddonObject {
            group: group.to_owned(),
            kind: parts[0].to_owned(),
            namespace: (parts.len() == 3).then(|| parts[1].to_owned()),
            name: parts[parts.len() - 1].to_owned(),
            owns_claims: false,
        }
    };
    addon.manifests.iter().flat_map(|all| all.split(',')).map(object).collect()
}

impl Helm {
    fn installed(&self, key: &ReleaseKey) -> Vec<AddonObject> {
        self.releases.get(key).map(|(_, objects)| objects.clone()).unwrap_or_default()
    }

    fn survey(&self, scope: &mut Scope, key: &ReleaseKey, wanted: Option<(&Addon, Digest)>) {
        let (about, rendered) = wanted.map(|(addon, about)| (about, render(addon))).unzip();
        let survey = AddonSurvey {
            namespace: key.1.clone(),
            about,
            installed: self.installed(key),
            rendered,
        };
        scope.addon_surveys.insert(key.0.clone(), survey);
    }
}

impl Reality {
    pub(crate) fn missing_addon_objects(&self) -> usize {
        let addons = self.store.cluster().into_iter().flat_map(|cluster| &cluster.spec.addons);
        addons.flat_map(render).filter(|object| !self.helm.objects.contains_key(object)).count()
    }

    fn delete_from_cluster(&mut self, checker: &mut Checker, object: &AddonObject) {
        if self.helm.objects.contains_key(object) {
            self.show(checker, Action::DeletesFromCluster(object));
            self.helm.objects.remove(object);
        }
    }

    pub(crate) fn run_helm(
        &mut self,
        checker: &mut Checker,
        scope: &mut Scope,
        task: &Task,
        at: Timestamp,
    ) {
        let (name, about, finding) = match task {
            Task::SurveyAddon { name, namespace, wanted } => {
                let wanted = wanted.as_ref().map(|(addon, about)| (&**addon, *about));
                return self.helm.survey(scope, &(name.clone(), namespace.clone()), wanted);
            }
            Task::DiscardAddonObject(object) => return self.delete_from_cluster(checker, object),
            Task::KeepAddon { addon, about, spare, take_over } => {
                let key = (addon.name.clone(), addon.namespace().to_owned());
                let finding =
                    self.upgrade(checker, &key, (*about, render(addon)), spare, take_over);
                self.helm.survey(scope, &key, Some((addon, *about)));
                (&addon.name, Some(*about), finding)
            }
            Task::RemoveAddon { name, namespace, spare } => {
                let key = (name.clone(), namespace.clone());
                for object in self.helm.installed(&key).iter().filter(|own| !spare.contains(own)) {
                    self.delete_from_cluster(checker, object);
                }
                self.helm.releases.remove(&key);
                scope.addon_surveys.get_mut(name).into_iter().for_each(|own| own.installed.clear());
                (name, None, AddonFinding::Removed)
            }
            _ => return,
        };
        scope.addon_reports.insert(name.clone(), AddonReport { at, about, finding });
    }

    fn upgrade(
        &mut self,
        checker: &mut Checker,
        key: &ReleaseKey,
        (about, objects): (Digest, Vec<AddonObject>),
        spare: &[AddonObject],
        take_over: &[AddonObject],
    ) -> AddonFinding {
        if objects.iter().any(|object| object.kind == "Broken") {
            return AddonFinding::Failed("the cluster has no kind Broken".to_owned());
        }
        let before = self.helm.installed(key);
        for (_, owner) in self.helm.objects.iter_mut().filter(|(own, _)| take_over.contains(own)) {
            owner.clone_from(key);
        }
        let is_anothers = |object: &&AddonObject| {
            !before.contains(object)
                && self.helm.objects.get(object).is_some_and(|owner| owner != key)
        };
        if let Some(taken) = objects.iter().find(is_anothers) {
            return AddonFinding::Failed(format!("{taken} belongs to another release"));
        }
        for dropped in before.iter().filter(|own| !objects.contains(own) && !spare.contains(own)) {
            self.delete_from_cluster(checker, dropped);
        }
        self.helm.objects.extend(objects.iter().map(|object| (object.clone(), key.clone())));
        self.helm.releases.insert(key.clone(), (about, objects));
        AddonFinding::Healthy
    }
}
