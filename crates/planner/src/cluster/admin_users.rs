//! Keeps a Cluster's `adminUsers` bound to `cluster-admin`, and unbinds those that leave the list.

use jiff::SignedDuration;
use serde_json::{Value, json};
use stockman_api::{Cluster, ClusterStatus, Digest, validation};

use crate::{Outcome, Task, Waiting, pass::Pass};

const BINDING: &str = "stockman:admin-users";
/// An edit of the binding inside the cluster lasts no longer than this.
const APPLY_AGAIN: SignedDuration = SignedDuration::from_mins(1);

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    if status.admin_users.is_none() {
        if cluster.spec.admin_users.is_empty() {
            return Ok(());
        }
        // This is stored before any binding is made, and never cleared. So the binding is removed
        // even after the manager has restarted, or a backup has brought it back.
        status.admin_users = Some(Vec::new());
        return Err(Waiting::Preparing);
    }
    pass.nodes()?;
    let users = users(cluster);
    let uid = cluster.cluster_uid().as_str();
    let source = Digest::of_json(&(&users, cluster.restore()));
    let applied = pass.scope.kept.get(uid).filter(|(digest, _)| *digest == source);
    if applied.is_some() {
        status.admin_users = Some(users.clone());
    }
    if applied.is_none_or(|(_, at)| pass.now.duration_since(*at).abs() > APPLY_AGAIN) {
        let objects = vec![binding(&users)];
        let (wanted, unwanted) =
            if users.is_empty() { (Vec::new(), objects) } else { (objects, Vec::new()) };
        let task = Task::Keep { uid: uid.to_owned(), source, wanted, unwanted };
        match pass.wait_for(task, "bind its adminUsers", Waiting::Preparing) {
            Waiting::Preparing if status.admin_users.as_ref() == Some(&users) => {}
            waiting => return Err(waiting),
        }
    }
    Ok(validation::admin_users(&cluster.spec.admin_users)?)
}

/// A name that kubectl got past validation is left out here, and holds up no other.
fn users(cluster: &Cluster) -> Vec<String> {
    let is_allowed = |name: &String| validation::admin_user("", name).is_ok();
    let mut users: Vec<String> =
        cluster.spec.admin_users.iter().filter(|name| is_allowed(name)).cloned().collect();
    if let Some(oidc) = &cluster.spec.oidc {
        let prefix = oidc.prefix.as_deref().unwrap_or("oidc:");
        let prefixed: Vec<String> = users.iter().map(|name| format!("{prefix}{name}")).collect();
        users.extend(prefixed.into_iter().filter(is_allowed));
    }
    users.sort();
    users.dedup();
    users
}

fn binding(users: &[String]) -> Value {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let subject = |name| json!({ "apiGroup": RBAC, "kind": "User", "name": name });
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": BINDING },
        "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": users.iter().map(subject).collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    /// Runs the rule, carries out its task, and returns the objects that were applied and deleted.
    fn step(fleet: &mut Fleet, cluster: &mut Cluster) -> (Outcome, Vec<Value>, Vec<Value>) {
        let mut status = cluster.status.clone().unwrap();
        let mut pass = fleet.pass();
        let outcome = plan(&mut pass, cluster, &mut status);
        let task = pass.plan.tasks.pop();
        cluster.status = Some(status);
        let Some(Task::Keep { uid, source, wanted, unwanted }) = task else {
            return (outcome, Vec::new(), Vec::new());
        };
        fleet.scope().kept.insert(uid, (source, now()));
        (outcome, wanted, unwanted)
    }

    #[test]
    fn users_are_bound_before_the_cluster_is_ready_and_unbound_even_by_a_new_manager() {
        let mut fleet = Fleet::new();
        let mut cluster = cluster(json!({}));
        assert_eq!(step(&mut fleet, &mut cluster), (Ok(()), vec![], vec![]));

        cluster.spec.admin_users = vec!["ann".to_owned()];
        let bound = vec![binding(&cluster.spec.admin_users)];
        assert_eq!(step(&mut fleet, &mut cluster), (Err(Waiting::Preparing), vec![], vec![]));
        assert_eq!(
            step(&mut fleet, &mut cluster),
            (Err(Waiting::Preparing), bound.clone(), vec![])
        );
        assert_eq!(step(&mut fleet, &mut cluster), (Ok(()), vec![], vec![]));
        assert_eq!(step(&mut Fleet::new(), &mut cluster), (Ok(()), bound, vec![]));

        cluster.spec.admin_users.clear();
        let mut restarted = Fleet::new();
        let unbound = vec![binding(&[])];
        assert_eq!(step(&mut restarted, &mut cluster), (Err(Waiting::Preparing), vec![], unbound));
        assert_eq!(step(&mut restarted, &mut cluster), (Ok(()), vec![], vec![]));
    }

    #[test]
    fn a_user_gets_the_openid_prefix_and_no_reserved_name_is_bound() {
        let named = |prefix: Value| {
            let oidc = json!({ "issuer": "https://login.test", "clientId": "c", "prefix": prefix });
            let names = ["anonymous", "system:anonymous", "stockman:admin", ""];
            users(&cluster(json!({ "spec": { "adminUsers": names, "oidc": oidc } })))
        };
        assert_eq!(named(Value::Null), ["anonymous", "oidc:anonymous"]);
        assert_eq!(named(json!("system:")), ["anonymous"]);
    }
}
