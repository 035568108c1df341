use serde_json::{Value, json};
use stockman_api::{Tenant, agent::Report};

use super::*;
use crate::{TaskKind, Unreadable, Verb, fixtures::*};

fn record(id: &str, patch: Value) -> IssuedCredential {
    let opened =
        json!({ "namespace": NAMESPACE, "name": "demo", "uid": "demo-uid", "authority": 1 });
    let spec = json!({
        "user": "ana", "role": "view", "opens": "cluster", "cluster": opened,
        "expires": minutes_ago(-60), "verifier": format!("issuer of {id}"),
    });
    parse(json!({ "metadata": { "name": id }, "spec": patched::<Value>(spec, patch) }))
}

fn tenant(groups: &[&str]) -> Tenant {
    let members: Vec<_> =
        groups.iter().map(|group| json!({ "group": group, "role": "editor" })).collect();
    let token =
        json!({ "id": "t1", "subject": "ci", "role": "admin", "expires": minutes_ago(-60) });
    parse(json!({
        "metadata": { "name": "acme" },
        "spec": { "oidc": { "issuer": "https://id.test", "clientId": "c", "members": members } },
        "status": { "tokens": [token] },
    }))
}

fn deleted(fleet: &Fleet) -> Vec<String> {
    let writes = fleet.plan_global().writes.into_iter();
    writes.filter(|(_, write)| write.verb == Verb::Delete).map(|(key, _)| key.name).collect()
}

#[test]
fn a_credential_ends_with_its_time_its_cluster_and_whatever_fetched_it() {
    let mut fleet = Fleet::new();
    let issuer = tenant(&["dev", "ops"]).spec.oidc.unwrap();
    let [dev, ops] = [0, 1].map(|index| issuer.membership(&issuer.members[index]));
    fleet.add(tenant(&["dev", "qa"]));
    let fetched = |origin: Value| json!({ "fetchedWith": origin });
    for (id, patch) in [
        ("plain", json!({})),
        ("sign-in", json!({ "opens": "console", "cluster": null })),
        ("by-sign-in", fetched(json!({ "token": "sign-in" }))),
        ("by-token", fetched(json!({ "tenant": "acme", "token": "t1" }))),
        ("by-member", fetched(json!({ "tenant": "acme", "memberships": [dev] }))),
        ("x-earlier-cluster", json!({ "cluster": { "uid": "earlier" } })),
        ("x-expired", json!({ "expires": now() })),
        ("x-former-member", fetched(json!({ "tenant": "acme", "memberships": [ops] }))),
        ("x-no-namespace", json!({ "cluster": { "namespace": "gone" } })),
        ("x-no-tenant", fetched(json!({ "tenant": "gone", "token": "t1" }))),
        ("x-revoked-sign-in", fetched(json!({ "token": "gone" }))),
        ("x-revoked-token", fetched(json!({ "tenant": "acme", "token": "t0" }))),
    ] {
        fleet.add(record(id, patch));
    }
    let ended = fleet.snapshot.issued.keys().filter(|id| id.starts_with("x-"));
    assert_eq!(deleted(&fleet), Vec::from_iter(ended.cloned()));
}

#[test]
fn a_rotation_ends_kubeconfigs_after_its_overlap_and_a_leak_at_once() {
    let mut fleet = Fleet::new();
    fleet.add(record("old", json!({})));
    fleet.add(record("new", json!({ "cluster": { "authority": 2 } })));
    for status in [json!({ "authority": 2 }), json!({ "leak": { "authority": 2 } })] {
        fleet.add(cluster(json!({ "status": status })));
        assert_eq!(deleted(&fleet), ["old"]);
    }
}

#[test]
fn a_cluster_that_cannot_be_read_keeps_its_kubeconfigs() {
    let mut fleet = Fleet::new();
    fleet.add(record("kept", json!({})));
    let key = cluster(json!({})).key(Kind::Cluster);
    fleet.snapshot.remove(&key);
    assert_eq!(deleted(&fleet), ["kept"]);
    fleet.scope().unreadable.insert(key, Unreadable::default());
    assert_eq!(deleted(&fleet), [""; 0]);
}

#[test]
fn a_server_trusts_only_its_own_issuers_and_lags_until_its_agent_says_so() {
    let mut fleet = Fleet::new();
    fleet.add(record("own", json!({})));
    fleet.add(record("other", json!({ "cluster": { "uid": "other" } })));
    fleet.add(record("store", json!({ "opens": "store", "cluster": null })));
    fleet.add(record("sign-in", json!({ "opens": "console", "cluster": null })));
    let demo = cluster(json!({}));
    assert_eq!(issuers(&fleet.snapshot, Some(&demo)), ["issuer of own"]);
    assert_eq!(issuers(&fleet.snapshot, None), ["issuer of store"]);

    fleet.add(control_plane("m", 2, json!({})));
    fleet.add(worker("w", 3, json!({})));
    for (trusted, lags) in [(vec!["issuer of own", "revoked"], 1), (vec!["issuer of own"], 0)] {
        let report = Report { issuers: Some(Digest::of_json(&trusted)), ..Report::default() };
        let heard = Heard { at: now(), since: now(), health_since: now(), report };
        fleet.scope().agents.insert("m-uid".into(), heard);
        assert_eq!(lagging(&fleet.snapshot, &demo).len(), lags);
    }
}

#[test]
fn each_change_of_the_credentials_is_listed_beside_the_backups_once() {
    let mut fleet = Fleet::new();
    fleet.snapshot.store_is_embedded = true;
    let policy = backup_policy(json!({ "spec": { "every": "0" } }));
    let listed = listing(&policy, &parse(json!({ "ids": ["t1"], "leaks": {} })));
    fleet.snapshot.destination_mut(&policy).listed = Some(now());
    fleet.add(policy);
    fleet.add(tenant(&[]));
    fleet.snapshot.listed_credentials.insert("nightly-uid".into(), listed);
    assert_eq!(steps(&fleet.plan_global()), []);
    fleet.add(record("new", json!({})));
    assert_eq!(steps(&fleet.plan_global()), [TaskKind::ListCredentials]);
}
