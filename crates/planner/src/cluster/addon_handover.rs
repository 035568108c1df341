//! Before Helm upgrades or removes a release: which objects it must spare, and which it takes over.
//!
//! Helm is never left to delete what can hold data. Such an object is listed in the Cluster's status,
//! and deleted from there if the user names it.

use stockman_api::{Addon, AddonObject, AddonStatus, Cluster, Digest};

use super::addon_digest::digest;
use crate::{
    AddonSurvey, Outcome, Task, Waiting,
    addon_objects::{Fate, can_hold_data, contains, fate, is_discarded},
    pass::Pass,
};

/// Beyond this many, objects still stay, and the status does not list them.
const MAX_LISTED: usize = 1000;

pub struct Handover<'a> {
    cluster: &'a Cluster,
    wanted: Vec<WantedAddon<'a>>,
    /// Those that stay, as the status is to list them.
    kept: Vec<AddonObject>,
    is_removing: bool,
}

struct WantedAddon<'a> {
    addon: &'a Addon,
    /// `None` while it is invalid, or lacks a source.
    about: Option<Digest>,
    /// Its release is in the status, in this namespace, so it can be surveyed.
    is_listed: bool,
    /// What has been installed of it so far.
    installed: Option<Digest>,
    survey: Option<&'a AddonSurvey>,
}

fn survey<'a>(
    pass: &Pass<'a>,
    name: &str,
    namespace: &str,
    about: Option<Digest>,
) -> Option<&'a AddonSurvey> {
    let found = pass.scope.addon_surveys.get(name)?;
    (found.namespace == namespace && found.about == about).then_some(found)
}

fn ask(pass: &mut Pass<'_>, release: &AddonStatus, wanted: Option<(&Addon, Digest)>) -> Waiting {
    let name = release.name.clone();
    let namespace = release.namespace.clone();
    let wanted = wanted.map(|(addon, about)| (Box::new(addon.clone()), about));
    let task = Task::SurveyAddon { name, namespace, wanted };
    pass.wait_for(task, "list its objects", Waiting::SurveyingAddon)
}

impl<'a> Handover<'a> {
    pub fn new(
        pass: &mut Pass<'a>,
        cluster: &'a Cluster,
        stored: &[AddonStatus],
        validity: &[Outcome],
    ) -> Self {
        let mut wanted = Vec::new();
        for (addon, validity) in cluster.spec.addons.iter().zip(validity) {
            let about = digest(pass, addon).ok().filter(|_| validity.is_ok());
            let release = stored.iter().find(|release| release.name == addon.name);
            let is_listed = release.is_some_and(|release| release.namespace == addon.namespace());
            // One that moves is surveyed with the release that it leaves.
            let survey = release
                .and_then(|release| survey(pass, &release.name, &release.namespace, Some(about?)));
            // Whatever it waits for, the others may need to know its objects.
            if let Some((release, about)) = release.zip(about).filter(|_| survey.is_none()) {
                ask(pass, release, Some((addon, about)));
            }
            let installed = release.filter(|_| is_listed).and_then(|release| release.installed);
            wanted.push(WantedAddon { addon, about, is_listed, installed, survey });
        }
        let kept = cluster.status.as_ref().map(|status| status.kept_objects.clone());
        Self { cluster, wanted, kept: kept.unwrap_or_default(), is_removing: false }
    }

    /// What each of the add-ons is to have, where that is known.
    fn rendered(&self) -> impl Iterator<Item = (&'a str, &'a [AddonObject])> + Clone {
        let known = |wanted: &WantedAddon<'a>| {
            Some((wanted.addon.name.as_str(), wanted.survey?.rendered.as_deref()?))
        };
        self.wanted.iter().filter_map(known)
    }

    /// An object that leaves one add-on may be about to appear in any that is changing.
    fn all_are_surveyed(&self) -> Outcome {
        let is_due = |wanted: &&WantedAddon<'_>| {
            wanted.about.is_some() && wanted.installed != wanted.about && wanted.survey.is_none()
        };
        let due = self.wanted.iter().find(is_due);
        due.map_or(Ok(()), |wanted| Err(Waiting::AfterAddon(wanted.addon.name.clone())))
    }

    /// `Ok` once the stored status lists them, so that no crash loses track of one.
    fn list_as_kept<'o>(&mut self, objects: impl Iterator<Item = &'o AddonObject>) -> Outcome {
        let stored = self.cluster.status.as_ref().map_or(&[][..], |status| &status.kept_objects);
        let mut outcome = Ok(());
        for object in objects.filter(|object| !stored.contains(object)) {
            if self.kept.len() < MAX_LISTED {
                if !self.kept.contains(object) {
                    self.kept.push(object.clone());
                }
                outcome = Err(Waiting::SurveyingAddon);
            }
        }
        outcome
    }

    /// Returns the objects that an upgrade must spare, and those that it takes over.
    pub fn before_keeping(
        &mut self,
        pass: &mut Pass<'_>,
        release: &AddonStatus,
        addon: &Addon,
        about: Digest,
    ) -> Result<(Vec<AddonObject>, Vec<AddonObject>), Waiting> {
        let Some(surveyed) = survey(pass, &release.name, &release.namespace, Some(about)) else {
            return Err(ask(pass, release, Some((addon, about))));
        };
        let rendered = surveyed.rendered.as_deref().unwrap_or_default();
        let leaving = surveyed.installed.iter().filter(|object| !contains(rendered, object));
        if leaving.clone().next().is_some() {
            self.all_are_surveyed()?;
        }
        let fates: Vec<_> = leaving.map(|object| (object, fate(object, self.rendered()))).collect();
        self.list_as_kept(
            fates.iter().filter(|(_, fate)| *fate != Fate::Delete).map(|(object, _)| *object),
        )?;
        // Helm may render otherwise with a cluster than without, so all that holds data is spared.
        let is_spared = |object: &&AddonObject| {
            can_hold_data(object)
                || fates.iter().any(|(other, fate)| other == object && *fate != Fate::Delete)
        };
        let spare = surveyed.installed.iter().filter(is_spared).cloned().collect();

        // Helm refuses an object that another release has left, or is about to.
        let is_new = |object: &&AddonObject| {
            contains(rendered, object) && !surveyed.installed.contains(object)
        };
        let stays_elsewhere = |object: &AddonObject| {
            self.rendered().any(|(name, objects)| name != addon.name && contains(objects, object))
        };
        let leaves_another = pass.scope.addon_surveys.values().flat_map(|other| &other.installed);
        let mut take_over: Vec<AddonObject> = (self.kept.iter().chain(leaves_another))
            .filter(|object| is_new(object) && !stays_elsewhere(object))
            .cloned()
            .collect();
        take_over.sort();
        take_over.dedup();
        Ok((spare, take_over))
    }

    /// Returns the objects that the removal must spare.
    pub fn before_removing(
        &mut self,
        pass: &mut Pass<'_>,
        release: &AddonStatus,
    ) -> Result<Vec<AddonObject>, Waiting> {
        self.is_removing = true;
        let moved = self.wanted.iter().find(|wanted| wanted.addon.name == release.name);
        let wanted = moved.and_then(|wanted| Some((wanted.addon, wanted.about?)));
        let about = wanted.map(|(_, about)| about);
        let Some(surveyed) = survey(pass, &release.name, &release.namespace, about) else {
            return Err(ask(pass, release, wanted));
        };
        self.all_are_surveyed()?;
        // A new add-on whose objects cannot be told may be this one under another name.
        let is_unknown = |other: &&WantedAddon<'_>| {
            other.installed.is_none() && other.survey.is_none_or(|survey| survey.rendered.is_none())
        };
        if let Some(other) =
            self.wanted.iter().find(is_unknown).filter(|_| !surveyed.installed.is_empty())
        {
            return Err(Waiting::AfterAddon(other.addon.name.clone()));
        }
        let is_spared = |object: &&AddonObject| fate(object, self.rendered()) != Fate::Delete;
        let spare: Vec<AddonObject> =
            surveyed.installed.iter().filter(is_spared).cloned().collect();
        self.list_as_kept(spare.iter())?;
        Ok(spare)
    }

    /// Once every add-on is as asked, what is still listed belongs to none, and goes if it is named.
    pub fn conclude(mut self, pass: &mut Pass<'_>, listed: &mut Vec<AddonObject>) -> Outcome {
        let is_settled = |wanted: &WantedAddon<'_>| {
            wanted.is_listed
                && wanted.about.is_some()
                && wanted.installed == wanted.about
                && wanted.survey.is_some()
        };
        let mut waits = Vec::new();
        self.kept.retain(|object| !pass.scope.discarded.contains(object));
        if !self.is_removing && self.wanted.iter().all(is_settled) {
            // After an edit that was undone halfway, a release has objects that are still to leave it.
            let surveys = self.wanted.iter().filter_map(|wanted| wanted.survey);
            self.kept.retain(|object| {
                let mut holders =
                    surveys.clone().filter(|survey| contains(&survey.installed, object));
                let lets_go = |survey: &AddonSurvey| {
                    survey.rendered.as_ref().is_some_and(|all| !contains(all, object))
                };
                holders.clone().next().is_none() || holders.any(lets_go)
            });
            // What was to be handed over and holds nothing is left over if its new add-on never came.
            let goes = |object: &&AddonObject| {
                (is_discarded(self.cluster, object) || !can_hold_data(object))
                    && surveys.clone().all(|survey| !contains(&survey.installed, object))
            };
            for object in self.kept.iter().filter(goes) {
                let task = Task::DiscardAddonObject(object.clone());
                let meanwhile = Waiting::Discarding(object.to_string());
                waits.push(pass.wait_for(task, "delete an object that left its add-on", meanwhile));
            }
        }
        *listed = self.kept;
        Waiting::most_telling(waits)
    }
}
