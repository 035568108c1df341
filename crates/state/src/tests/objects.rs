use futures::FutureExt;
use serde_json::json;
use stockman_api::{Kind, ScopeKey};
use stockman_fixtures::objects::*;
use stockman_planner::Unreadable;

use super::harness::*;
use crate::{readiness::NotReady, state::State};

fn version_held(state: &State) -> Option<u64> {
    let scope = state.scope("a")?;
    scope.machines.get("m")?.metadata.resource_version.as_ref()?.parse().ok()
}

fn reply(state: &State, version: u64) {
    let mut reply = object(&machine("a", "m"));
    reply.meta_mut().resource_version = Some(version.to_string());
    state.wrote(reply);
}

#[test]
fn replies_may_fall_anywhere_among_the_watchs_events() {
    // The Machine is made at 2, changed at 3, deleted at 4, and made again at 5.
    let events = [(2, true), (3, true), (4, false), (5, true)];
    for places in 0..125 {
        let replies = [(2, places % 5), (3, places / 5 % 5), (5, places / 25)];
        let state = state_with(&[]);
        let mut latest = 0;
        let mut check = |version: u64| {
            latest = version.max(latest);
            assert_eq!(
                version_held(&state),
                Some(latest).filter(|latest| *latest != 4),
                "{replies:?}"
            );
        };
        for place in 0..5 {
            for (version, _) in replies.iter().filter(|(_, wanted)| *wanted == place) {
                reply(&state, *version);
                check(*version);
            }
            let Some(&(version, exists)) = events.get(place) else { continue };
            let deliver = if exists { see } else { see_gone };
            deliver(&state, &machine("a", "m"), version);
            check(version);
        }
    }
}

#[test]
fn the_reply_to_a_deletion_counts_although_its_version_is_old() {
    let state = state_with(&[machine("a", "m")]);
    let mut ended = machine("a", "m");
    ended["metadata"]["resourceVersion"] = json!("1");
    ended["metadata"]["deletionTimestamp"] = json!(at(5));
    state.wrote(object(&ended));
    assert!(
        state.scope("a").unwrap().machines.get("m").unwrap().metadata.deletion_timestamp.is_some()
    );

    state.saw_gone(&object(&ended).key(), None);
    state.wrote(object(&ended));
    assert_eq!(version_held(&state), None);
}

#[test]
fn an_unreadable_object_replaces_what_was_known_and_keeps_its_namespace() {
    let state = state_with(&[machine("a", "m")]);
    let key = object(&machine("a", "m")).key();
    state.saw(&key, 1, || panic!("what is held already is not parsed again"));
    state.saw(&key, 2, || Err(Unreadable { cause: "bad".into(), controller: None, says: None }));
    assert_eq!(version_held(&state), None);
    assert_eq!(state.keys(Kind::Machine), [key]);
    assert!(state.keys(Kind::Cluster).is_empty());
    assert!(!state.remove_if_empty(&namespace("a")));

    see(&state, &machine("a", "m"), 3);
    assert!(state.scope("a").unwrap().unreadable.is_empty());
}

#[test]
fn a_change_wakes_only_those_whom_it_concerns() {
    let state = state_with(&[cluster("a"), cluster("b")]);
    assert_eq!(
        woken_by(&state, || see(&state, &cluster("a"), 2)),
        [vec!["global", "a"], vec!["a"]]
    );
    assert_eq!(woken_by(&state, || see(&state, &machine("b", "m"), 3)), [["b"], ["b"]]);
    assert_eq!(woken_by(&state, || see_gone(&state, &machine("b", "m"), 4)), [["b"], ["b"]]);

    let mut simulated = machine("b", "s");
    simulated["status"]["providerStatus"]["simulated"] = json!(true);
    let its_agent = state.changes(&namespace("b")).unwrap().subscribe_agent("s");
    assert_eq!(woken_by(&state, || see(&state, &simulated, 5)), [vec!["b"], vec![]]);
    assert!(its_agent.has_changed());

    let sites = state.subscribe_to_sites();
    assert_eq!(woken_by(&state, || see(&state, &site("sim"), 6)), [["global", "a", "b"]; 2]);
    assert!(sites.has_changed().unwrap());

    let announce = || state.set_managers(vec!["https://manager.test".into()]);
    assert_eq!(woken_by(&state, announce), [["global", "a", "b"]; 2]);
    assert!(woken_by(&state, announce).concat().is_empty());
}

#[test]
fn a_snapshot_does_not_change_afterwards() {
    let state = state_with(&[site("sim"), machine("a", "m"), cluster("b")]);
    let snapshot = state.snapshot();
    let (only_a, _) = state.cluster("a").unwrap();
    see_gone(&state, &machine("a", "m"), 2);
    see_gone(&state, &site("sim"), 3);
    assert!(state.unscoped().sites.is_empty() && state.snapshot().machine(&id("a", "m")).is_none());
    for earlier in [&snapshot, &only_a] {
        assert!(earlier.machine(&id("a", "m")).is_some() && earlier.sites.contains_key("site"));
    }
    assert!(snapshot.cluster("b").is_some() && only_a.cluster("b").is_none());
}

#[test]
fn a_namespace_gets_one_loop_each_time_that_it_comes_back() {
    let state = state_with(&[machine("a", "m")]);
    assert_eq!(state.take_new_scopes(), [ScopeKey::Global, namespace("a")]);
    assert!(state.until_namespace_added().now_or_never().is_some());
    assert!(!state.remove_if_empty(&namespace("a")) && !state.remove_if_empty(&ScopeKey::Global));

    see_gone(&state, &machine("a", "m"), 2);
    assert!(state.remove_if_empty(&namespace("a")));
    assert_eq!(state.update_scope("a", |_| ()), None);
    assert!(state.until_namespace_added().now_or_never().is_none());

    // A reply from before the deletion must not bring the Machine back.
    reply(&state, 1);
    assert_eq!(version_held(&state), None);
    see(&state, &cluster("a"), 3);
    assert_eq!(state.take_new_scopes(), [namespace("a")]);
}

#[test]
fn it_is_ready_once_every_status_is_its_own_and_the_store_works() {
    let state = state_with(&[cluster("a"), cluster("b")]);
    assert_eq!(state.readiness(), Err(NotReady::Starting));
    state.finish_listing(at(9));
    assert_eq!(state.unscoped().started, at(9));
    state.confirm_statuses(&ScopeKey::Global);
    state.confirm_statuses(&namespace("a"));
    assert_eq!(state.readiness(), Err(NotReady::Starting));
    see_gone(&state, &cluster("b"), 2);
    assert!(state.remove_if_empty(&namespace("b")));
    assert_eq!(state.readiness(), Ok(()));

    assert!(state.set_store_trouble(Some("full".into())));
    assert!(!state.set_store_trouble(Some("full".into())));
    assert_eq!(state.readiness(), Err(NotReady::Store("full".into())));
}
