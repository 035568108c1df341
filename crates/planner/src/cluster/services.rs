//! What the manager provides inside a cluster: certificates for its signing requests, and on
//! `local` volumes for its claims.

use stockman_api::Cluster;

use crate::{Task, pass::Pass};

/// Of each kind, so that a flood of claims or requests does not take over the manager.
const AT_ONCE: usize = 16;

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster) {
    let Some(contents) = pass.scope.contents.as_ref() else { return };
    start_some(pass, contents.signing_requests.iter().cloned().map(Task::SignRequest));
    if !pass.snapshot.stands_in_for_cloud(cluster) {
        return;
    }
    let lacking = contents
        .claims
        .values()
        .filter(|claim| !contents.volumes.contains_key(&claim.volume_name()));
    let spent = contents.volumes.iter().filter(|(_, volume)| volume.is_to_be_deleted());
    let tasks = lacking
        .cloned()
        .map(Task::ProvideVolume)
        .chain(spent.map(|(name, _)| Task::DeleteVolume(name.clone())));
    start_some(pass, tasks);
}

fn start_some(pass: &mut Pass<'_>, tasks: impl Iterator<Item = Task>) {
    let most = pass.plan.tasks.len() + AT_ONCE;
    for task in tasks {
        if pass.plan.tasks.len() < most {
            pass.start(task);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Claim, Contents, Volume, fixtures::*};

    fn run(fleet: &Fleet) -> Vec<Task> {
        let mut pass = fleet.pass();
        let cluster = pass.cluster.unwrap();
        plan(&mut pass, cluster);
        pass.plan.tasks
    }

    fn contents(fleet: &mut Fleet) -> &mut Contents {
        fleet.scope().contents.as_mut().unwrap()
    }

    fn add_claim(fleet: &mut Fleet, uid: &str) {
        let claim =
            Claim { namespace: "shop".to_owned(), name: uid.to_owned(), uid: uid.to_owned() };
        contents(fleet).claims.insert(uid.to_owned(), claim);
    }

    #[test]
    fn claims_get_volumes_and_released_volumes_go_on_a_local_site_only() {
        let mut fleet = Fleet::new();
        add_claim(&mut fleet, "new");
        add_claim(&mut fleet, "served");
        let provided =
            Volume { is_provided: true, is_deleted_with_claim: true, ..Volume::default() };
        contents(&mut fleet).volumes.insert("pvc-served".to_owned(), provided.clone());
        contents(&mut fleet)
            .volumes
            .insert("pvc-old".to_owned(), Volume { is_released: true, ..provided });
        let tasks = run(&fleet);
        let [Task::ProvideVolume(claim), Task::DeleteVolume(volume)] = &tasks[..] else {
            panic!("{tasks:?}")
        };
        assert_eq!([&claim.uid, volume], ["new", "pvc-old"]);

        fleet.add(site(json!({ "spec": { "provider": "openstack" } })));
        assert!(run(&fleet).is_empty());
    }

    #[test]
    fn a_flood_of_claims_is_served_a_few_at_a_time() {
        let mut fleet = Fleet::new();
        for index in 0..40 {
            add_claim(&mut fleet, &index.to_string());
        }
        assert_eq!(run(&fleet).len(), AT_ONCE);
    }
}
