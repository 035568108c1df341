use serde_json::{Value, json};
use stockman_api::{
    BackupName, BackupPolicy, BackupRef, Cluster, DeletedCluster, Object, RiskyStep, keys,
    validation,
};

use super::{retention::surplus, *};
use crate::{Folder, Task, Verb, Verdict, fixtures::*};

const HOUR: i64 = 60;
const DAY: i64 = 24 * HOUR;

fn folder() -> String {
    cluster(json!({})).backup_folder()
}

fn backup(age: i64) -> BackupName {
    BackupName::new(folder(), minutes_ago(age), None)
}

fn ages<'a>(backups: impl IntoIterator<Item = &'a BackupName>) -> Vec<i64> {
    backups.into_iter().map(|backup| now().duration_since(backup.taken).as_mins()).collect()
}

/// A fleet with one policy, whose destination has been listed.
struct Backed {
    fleet: Fleet,
    policy: BackupPolicy,
}

impl Backed {
    fn new(spec: Value) -> Self {
        let mut backed = Self { fleet: Fleet::new(), policy: backup_policy(json!({})) };
        backed.apply(spec);
        backed
    }

    fn homes(spec: Value) -> Self {
        Self::new(patched(spec, json!({ "home": {} })))
    }

    fn apply(&mut self, mut spec: Value) {
        if spec.get("home").is_some() {
            spec["directory"] = Value::Null;
        }
        self.policy = backup_policy(json!({ "spec": spec }));
        self.fleet.add(self.policy.clone());
        self.fleet.snapshot.destination_mut(&self.policy).listed = Some(now());
    }

    fn folder(&mut self, name: &str) -> &mut Folder {
        self.fleet.snapshot.destination_mut(&self.policy).folders.get_or_default(name.to_owned())
    }

    /// This manager has stored the last of them.
    fn holds(&mut self, ages: &[i64]) {
        let folder = self.folder(&folder());
        folder.backups = ages.iter().copied().map(backup).collect();
        folder.stored = folder.backups.last().cloned().map(|newest| (newest, None));
    }

    fn judges(&mut self, age: i64, damage: Option<&str>) {
        let verdict = Verdict { at: now(), damage: damage.map(str::to_owned) };
        self.folder(&folder()).verdicts.insert(backup(age), verdict);
    }

    fn pick<T>(&self, wanted: impl Fn(Task) -> Option<T>) -> Vec<T> {
        self.fleet.plan_global().tasks.into_iter().filter_map(wanted).collect()
    }

    fn expired(&self) -> Vec<i64> {
        let lists = self.pick(|task| match task {
            Task::ExpireBackups { backups, .. } => Some(backups),
            _ => None,
        });
        ages(lists.iter().flatten())
    }

    fn verified(&self) -> Vec<i64> {
        ages(&self.pick(|task| match task {
            Task::VerifyBackup { backup, .. } => Some(backup),
            _ => None,
        }))
    }

    fn erases(&self) -> bool {
        self.pick(|task| matches!(task, Task::EraseBackups { .. }).then_some(())).len() == 1
    }

    /// Returns the namespaces that are backed up now, and notes them as done that many minutes ago.
    fn back_up(&mut self, age: i64) -> Vec<Option<String>> {
        let mut namespaces = Vec::new();
        for task in self.fleet.plan_global().tasks {
            if let Task::BackUp { folder, namespace, fingerprint, .. } = task {
                let latest =
                    json!({ "name": "b", "at": minutes_ago(age), "fingerprint": fingerprint });
                let known = self.folder(&folder);
                (known.scheduled, known.backups) = (Some(parse(latest)), vec![backup(age)]);
                namespaces.push(namespace);
            }
        }
        namespaces
    }

    fn delete_cluster(&mut self, age: i64, purge: bool) {
        let until = parse(json!(minutes_ago(age) + DeletedCluster::UNDO_PERIOD));
        let mut record = DeletedCluster::of(&cluster(json!({})), &folder(), until);
        (record.spec.backup, record.spec.purge) =
            (Some(BackupRef::new("nightly", &backup(age))), purge);
        self.fleet.add(record);
        self.fleet.scope().clusters.clear();
    }
}

#[test]
fn a_store_with_no_policy_of_the_homes_gets_one_whatever_the_users_is_named() {
    let created = |fleet: &Fleet| -> Vec<String> {
        let writes = fleet.plan_global().writes.into_iter();
        writes.filter(|(_, write)| write.verb == Verb::Create).map(|(key, _)| key.name).collect()
    };
    let mut fleet = Fleet::new();
    assert_eq!(created(&fleet), ["built-in"]);
    fleet.add(backup_policy(json!({ "metadata": { "name": "built-in" } })));
    assert_eq!(created(&fleet), ["stockman-built-in"]);
    fleet.add(BackupPolicy::of_home("stockman-built-in"));
    assert_eq!(created(&fleet), [""; 0]);
}

#[test]
fn a_cluster_is_backed_up_when_its_period_is_over_or_the_destination_changes() {
    let (mut backed, demo) = (Backed::new(json!({})), [Some(NAMESPACE.to_owned())]);
    assert_eq!(backed.back_up(60), demo);
    assert_eq!(backed.back_up(59), demo);
    assert_eq!(backed.back_up(0), []);
    backed.folder(&folder()).backups.clear();
    assert_eq!(backed.back_up(1), demo, "its latest backup has been lost");
    backed.apply(json!({ "directory": "/elsewhere" }));
    assert_eq!(backed.back_up(0), demo);
}

#[test]
fn a_joining_control_plane_holds_up_no_backup_and_brings_on_the_stores_once_it_runs() {
    let mut backed = Backed::new(json!({ "namespaces": ["other"] }));
    backed.fleet.snapshot.store_is_embedded = true;
    backed.fleet.add(control_plane("cp", 2, json!({ "status": { "phase": "Provisioned" } })));
    assert_eq!(backed.back_up(1), [None]);
    backed.fleet.add(worker("w", 3, json!({})));
    assert_eq!(backed.back_up(1), []);
    backed.fleet.add(control_plane("cp", 2, json!({})));
    assert_eq!(backed.back_up(1), [None]);
}

#[test]
fn a_burst_of_backups_pushes_no_history_out() {
    let policy = backup_policy(json!({ "spec": { "every": "6h", "keep": 3 } }));
    let times = validation::backup_policy(&policy).unwrap();
    let stored = [23 * HOUR, 17 * HOUR, 11 * HOUR, 5 * HOUR, 16, 12, 8, 4, 1].map(backup);
    assert_eq!(ages(surplus(3, times, &stored.each_ref(), now())), [23 * HOUR, 16, 12]);
}

#[test]
fn a_backup_from_before_a_step_stays_for_a_week_and_takes_no_others_place() {
    let times =
        validation::backup_policy(&backup_policy(json!({ "spec": { "keep": 1 } }))).unwrap();
    let before = |age| BackupName { before: Some(RiskyStep::Upgrade), ..backup(age) };
    let stored = [backup(9 * DAY), before(7 * DAY), before(7 * DAY - 1), before(1)];
    assert_eq!(ages(surplus(1, times, &stored.each_ref(), now())), [7 * DAY]);
}

#[test]
fn a_living_clusters_last_good_backup_stays_until_a_later_one_has_passed() {
    let mut backed = Backed::new(json!({ "keep": 1 }));
    backed.holds(&[300, 200, 100]);
    assert_eq!((backed.expired(), backed.verified()), (vec![], vec![100]));
    backed.judges(300, None);
    assert_eq!((backed.expired(), backed.verified()), (vec![200], vec![100]));
    backed.judges(100, Some("it is cut short"));
    assert_eq!((backed.expired(), backed.verified()), (vec![], vec![200]));
    backed.holds(&[300, 200, 100, 1]);
    backed.judges(1, None);
    assert_eq!(backed.expired(), [300, 200, 100]);
}

#[test]
fn nothing_expires_that_a_restore_reads_or_while_the_newest_is_not_listed() {
    let mut backed = Backed::new(json!({ "keep": 1, "verifyEvery": "0" }));
    backed.holds(&[300, 200, 100]);
    let annotations = json!({ keys::RESTORE: format!("1:nightly/{}", backup(300)) });
    backed.fleet.add(cluster(json!({ "metadata": { "annotations": annotations } })));
    assert_eq!(backed.expired(), [200]);
    backed.folder(&folder()).backups.pop();
    backed.fleet.add(cluster(json!({})));
    assert_eq!(backed.expired(), [0; 0]);
}

#[test]
fn a_crowded_home_sheds_the_history_of_the_cluster_that_crowds_it() {
    let mut backed = Backed::homes(json!({ "verifyEvery": "0" }));
    backed.holds(&[300, 200, 100]);
    backed.fleet.snapshot.destination_mut(&backed.policy).room_bytes = Some(1000);
    for (own, others, expired) in [(500, 250, vec![]), (300, 600, vec![]), (600, 300, vec![300])] {
        backed.folder(&folder()).bytes = own;
        backed.folder("other.1").bytes = others;
        assert_eq!(backed.expired(), expired);
    }
}

#[test]
fn a_deleted_clusters_backups_go_after_a_week_from_the_home_and_only_by_a_purge_from_a_users_policy()
 {
    let cases = [
        (7 * DAY - 1, false, [false, false]),
        (7 * DAY, false, [true, false]),
        (1, true, [true, true]),
    ];
    for (age, purge, erased) in cases {
        let (mut homes, mut users) = (Backed::homes(json!({})), Backed::new(json!({ "keep": 1 })));
        let mut built_in = BackupPolicy::of_home("built-in");
        built_in.metadata.uid = Some("built-in-uid".to_owned());
        users
            .fleet
            .snapshot
            .destination_mut(&built_in)
            .erased
            .insert((folder(), "demo-uid".into()));
        users.fleet.add(built_in);
        for backed in [&mut homes, &mut users] {
            backed.holds(&[20 * DAY, 10 * DAY, age]);
            backed.delete_cluster(age, purge);
            assert_eq!(backed.expired(), [0; 0]);
        }
        assert_eq!([homes.erases(), users.erases()], erased, "{age} {purge}");
    }
}

#[test]
fn a_policy_says_that_it_is_verified_only_while_that_is_so() {
    let said = |backed: &Backed| {
        let mut writes = backed.fleet.plan_global().writes.into_values();
        let status = writes.find_map(|write| match write.object {
            Object::BackupPolicy(policy) => policy.status,
            _ => None,
        });
        status.unwrap().conditions.get(BackupPolicy::VERIFIED).unwrap().reason.clone()
    };
    let mut backed = Backed::new(json!({}));
    backed.holds(&[3 * DAY, 100]);
    assert_eq!(said(&backed), "NotYet");
    let long_ago = Verdict { at: minutes_ago(2 * DAY), damage: None };
    backed.folder(&folder()).verdicts.insert(backup(3 * DAY), long_ago);
    assert_eq!(said(&backed), "Overdue");
    backed.judges(100, Some("it is cut short"));
    assert_eq!(said(&backed), "Damaged");
    backed.judges(100, None);
    assert_eq!(said(&backed), "Verified");
}

#[test]
fn a_copy_has_none_of_the_originals_addresses_and_a_taken_name_is_refused() {
    let spec =
        json!({ "deletionProtection": true, "controlPlane": { "virtualAddress": "10.0.1.249" } });
    let original = cluster(json!({ "spec": spec }));
    let revived = revival_of(&original, version(), 1);
    let copy = copy_of(revived.clone(), "twin", None).unwrap();
    assert!(copy.spec.control_plane.virtual_address.is_none() && !copy.spec.deletion_protection);

    let mut fleet = Fleet::new();
    let store = fleet.snapshot.store.id.clone();
    let arrives = |fleet: &Fleet, cluster, former| {
        check_arrival(&fleet.snapshot, &Arrival { cluster, pools: &[], former })
            .map_err(|problem| problem.field)
    };
    assert_eq!(arrives(&fleet, &copy, None), Ok(false));
    assert_eq!(arrives(&fleet, &revived, Some((&original, &store))).unwrap_err(), "metadata.name");
    fleet.scope().clusters.clear();
    assert_eq!(arrives(&fleet, &revived, Some((&original, &store))), Ok(true));
}

#[test]
fn a_policy_shows_in_the_plan_when_it_could_delete_more_than_before() {
    let mut fleet = Fleet::new();
    let shown = |fleet: &Fleet, spec| {
        let applied = [backup_policy(json!({ "spec": spec })).into()];
        forecast_retention(&fleet.snapshot, &applied).pop().map(|retention| retention.keep)
    };
    assert_eq!(shown(&fleet, json!({ "keep": 5 })), Some(5));
    fleet.add(backup_policy(json!({ "spec": { "keep": 5 } })));
    assert_eq!(shown(&fleet, json!({ "keep": 5, "every": "2h" })), None);
    assert_eq!(shown(&fleet, json!({ "keep": 6 })), None);
    assert_eq!(shown(&fleet, json!({ "keep": 4 })), Some(4));
    assert_eq!(shown(&fleet, json!({ "keep": 5, "keepFor": "1h" })), Some(5));
    assert_eq!(shown(&fleet, json!({ "keep": 6, "directory": "/elsewhere" })), Some(6));
}

#[test]
fn a_cluster_with_no_etcd_to_back_up_is_not_covered() {
    for patch in [
        json!({ "status": { "initialized": false } }),
        json!({ "spec": { "kubeconfigSecret": "external" } }),
        json!({ "metadata": { "deletionTimestamp": now() } }),
    ] {
        let mut fleet = Fleet::new();
        fleet.add(cluster(patch.clone()));
        assert!(covered(&fleet.snapshot, &backup_policy(json!({}))).is_empty(), "{patch}");
    }
}

#[test]
fn a_backup_suits_its_own_cluster_at_the_same_minor_version_or_the_next() {
    let suits = |cluster: &Cluster| {
        ["1.32.0", "1.33.9", "1.34.5", "1.35.0"].map(|backup| {
            check_restore(cluster, "demo", &"demo-uid".into(), backup.parse().unwrap()).is_ok()
        })
    };
    assert_eq!(suits(&cluster(json!({}))), [false, true, true, false]);
    let upgrading =
        cluster(json!({ "status": { "upgrade": { "to": "1.35.0", "reached": "1.34.1" } } }));
    assert_eq!(suits(&upgrading), [false, false, true, true]);

    let of_another = check_restore(&cluster(json!({})), "shop", &"shop-uid".into(), version());
    assert_eq!(of_another, Err(Unrestorable::OtherCluster("shop".to_owned())));
    let new = cluster(json!({ "status": null }));
    assert_eq!(
        check_restore(&new, "demo", &"demo-uid".into(), version()),
        Err(Unrestorable::NeverRan)
    );
}
