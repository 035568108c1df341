//! The metrics, the alert rules and the dashboard's queries, held to Prometheus' own tool.

use serde_json::{Value, json};

use super::*;

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_rules_and_they_name_only_metrics_that_exist() {
    let host = Host::new();
    host.run(r#"stockman up --timeout 3m -f "$REPO/examples/demo.yaml" -f - <<< "{apiVersion: stockman.dev/v1alpha1, kind: BackupPolicy, metadata: {name: b}, spec: {directory: '$HOME/backups'}}""#);
    let dashboard = host.json(r#"cat "$REPO/deploy/monitoring/dashboard.json""#);
    let rule = |panel: &Value| json!({ "record": format!("panel:n{}", panel["id"]), "expr": panel["targets"][0]["expr"] });
    let rules: Vec<Value> = dashboard["panels"].as_array().unwrap().iter().map(rule).collect();
    host.write(
        "panels.json",
        json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string(),
    );
    host.run(
        r#"PATH=$PATH:$REPO/target/promtool/usr/bin
        promtool check rules panels.json "$REPO/deploy/monitoring/alerts.yaml"
        promtool test rules "$REPO/tests/e2e/manifests/alert-cases.yaml""#,
    );

    let url = &host.json("stockman status -o json")["manager"]["url"];
    let used =
        host.run(r#"grep -ohE '(stockman|process)_[a-z_]+' "$REPO"/deploy/monitoring/* | sort -u"#);
    assert!(used.lines().count() > 10);
    for metric in used.lines() {
        let series =
            format!("curl -sf --cacert home/manager-ca.crt {url}/metrics | grep '^{metric}[{{ ]'");
        eventually(&format!("{metric} is served"), || host.succeeds(&series));
    }
}
