//! Running a fleet from files: plans, pruning, other hosts, and what Helm and Argo CD see.

mod health;
mod plans;
mod remote;
mod troubled_store;

use crate::harness::*;

fn cluster(name: &str, site: &str) -> String {
    format!(
        "apiVersion: stockman.dev/v1alpha1\nkind: Cluster\nmetadata: {{name: {name}}}\nspec: {{site: {site}, version: '1.34'}}\n---\n"
    )
}

/// `spec` is the inside of a map.
fn pool(cluster: &str, name: &str, spec: &str) -> String {
    format!(
        "apiVersion: stockman.dev/v1alpha1\nkind: NodePool\nmetadata: {{name: {name}, namespace: {cluster}}}\nspec: {{{spec}}}\n---\n"
    )
}

fn small(cluster: &str, name: &str, replicas: u32) -> String {
    pool(cluster, name, &format!("machineType: small, replicas: {replicas}"))
}

fn secret(namespace: &str, password: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: login, namespace: {namespace}}}\nstringData: {{password: {password}}}\n---\n"
    )
}

/// What a plan prints that has found changes.
#[track_caller]
fn changes(host: &Host, command: &str) -> String {
    let output = host.attempt(command);
    assert_eq!(output.status.code(), Some(3), "{command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
