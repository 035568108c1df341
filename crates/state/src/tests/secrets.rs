use std::sync::Arc;

use serde_json::json;
use stockman_api::{Source, SourceData};
use stockman_apiserver::ApiServer;
use stockman_fixtures::objects::*;
use stockman_pki::{ClusterCredentials, ManagerCredentials};
use stockman_planner::{Plan, StagedBackup};

use super::harness::*;
use crate::{images::ImageStore, secrets::ExternalCluster, view::View};

#[test]
fn credentials_never_go_back_a_generation_or_cross_a_namespace() {
    let state = state_with(&[cluster("a")]);
    let first = ClusterCredentials::generate("main").unwrap();
    state.set_credentials("b", &"a-main".into(), ClusterCredentials::generate("forged").unwrap());
    let scope = state.scope("a").unwrap();
    let generation = || Some(state.secrets("a")?.credentials(scope.cluster()?)?.generation);
    assert_eq!(generation(), None);
    assert!(
        state.has_credentials_elsewhere("a", &"a-main".into())
            && !state.has_credentials_elsewhere("b", &"a-main".into())
    );

    let rotate =
        || state.set_credentials("a", &"a-main".into(), first.rotate("main", 2, 50).unwrap());
    assert_eq!(woken_by(&state, rotate), [["a"], ["a"]]);
    state.set_credentials("a", &"a-main".into(), first);
    assert_eq!(generation(), Some(2));
    assert_eq!(state.scope("a").unwrap().authority().unwrap().since, at(50));

    state.remove_credentials("a", &"a-main".into());
    assert_eq!(generation(), None);
    assert!(state.scope("a").unwrap().credentials.is_empty());
    assert!(!state.remove_if_empty(&namespace("b")));
}

#[test]
fn the_manager_has_its_own_port_where_clients_are_restricted() {
    let state = state_with(&[cluster("a")]);
    state.set_credentials("a", &"a-main".into(), ClusterCredentials::generate("main").unwrap());
    let url = || {
        let scope = state.scope("a").unwrap();
        state.secrets("a").unwrap().api_server_for_manager(scope.cluster().unwrap()).unwrap().url
    };
    assert_eq!(url(), "https://127.0.0.1:1");
    let mut restricted = cluster("a");
    restricted["spec"]["controlPlane"] = json!({ "allowFrom": ["10.0.0.0/8"] });
    see(&state, &restricted, 2);
    assert_eq!(url(), format!("https://127.0.0.1:{}", stockman_api::Endpoint::MANAGERS_PORT));

    see(&state, &cluster("a"), 3);
    let external = ExternalCluster {
        server: "https://other.test".into(),
        ca: "ca".into(),
        kubeconfig: json!({}),
    };
    state.set_external("a", &"a-main".into(), Arc::new(external));
    assert_eq!(url(), "https://other.test");
}

#[test]
fn a_secret_is_held_only_while_a_setting_names_it() {
    let mut with_addon = cluster("a");
    with_addon["spec"]["addons"] = json!([{ "name": "web", "valuesSecret": "named" }]);
    let state = state_with(&[with_addon]);
    let [named, other] = ["named", "other"].map(|name| Source::Secret(name.into()));
    for source in [&named, &other] {
        assert_eq!(
            woken_by(&state, || state.set_source("a", source, Some(SourceData::new()))),
            [["a"], ["a"]]
        );
    }
    assert_eq!(state.retain_wanted_sources("a"), [named.clone()].into());
    let is_held = |source| state.secrets("a").unwrap().source(source).is_some();
    assert!(is_held(&named) && !is_held(&other));
    state.set_source("a", &named, None);
    assert!(!is_held(&named) && state.scope("a").unwrap().sources[&named].is_none());
}

#[tokio::test]
async fn a_view_gives_a_node_configuration_once_all_is_known_and_a_snapshot_goes_with_its_cluster()
{
    let state = Arc::new(state_with(&[site("sim"), cluster("a"), machine("a", "m")]));
    let credentials = Arc::new(ManagerCredentials::generate().unwrap());
    let view = View::new(state.clone(), ApiServer::new().client(), credentials, Default::default());
    let folder = tempfile::tempdir().unwrap();
    let images = ImageStore::new(folder.path().into());
    assert!(view.node_config(&id("a", "m"), &images).is_none());
    state.set_credentials("a", &"a-main".into(), ClusterCredentials::generate("main").unwrap());
    let config = view.node_config(&id("a", "m"), &images).unwrap().node_config;
    let credentials =
        view.cluster_credentials(view.scope("a").unwrap().cluster().unwrap()).unwrap();
    assert_eq!(config.cluster_ca, credentials.ca.certificate());

    let file = tempfile::NamedTempFile::new_in(folder.path()).unwrap();
    let snapshot = stockman_disk::measure(file.path()).unwrap();
    let mut restoring = cluster("a");
    restoring["status"]["restore"] =
        json!({ "number": 1, "policy": "p", "backup": "b", "done": false });
    see(&state, &restoring, 2);
    let version = "1.34.3".parse().unwrap();
    state.stage_backup("a", StagedBackup { request: "1:p/b".into(), snapshot, version }, file);
    let path = view.staged_snapshot("a").unwrap();
    assert!(
        state.begin(&namespace("a"), &view.snapshot(), &Plan::default(), at(0)) && path.exists()
    );
    see_gone(&state, &cluster("a"), 3);
    assert!(
        state.begin(&namespace("a"), &view.snapshot(), &Plan::default(), at(0)) && !path.exists()
    );
}
