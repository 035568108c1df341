//! `get`.

use anyhow::{Context, Result, bail};
use kube::api::{DynamicObject, ListParams};

use serde_json::{Value, json};
use stockman_api::{ClusterSpec, Kind, ObjectKey, inheritance};

use super::effective;
use crate::{
    cli::{Data, Get, Output},
    manifests::Known,
    session::{Location, Session},
    tables::{Query, cell, print_tables},
    target::{self, Targets},
    terminal::{print_data, say},
};

pub async fn get(location: &Location, args: Get) -> Result<()> {
    let session = Session::open(location).await?;
    let namespace = args.selection.namespace.name.clone().filter(|name| !name.is_empty());
    if let Some(namespace) = &namespace {
        stockman_api::validation::dns_label("--namespace", namespace, 63)?;
    }
    let query = |kind| {
        let params = ListParams { label_selector: args.selector.clone(), ..ListParams::default() };
        Query { kind, namespace: namespace.clone(), params, only: None }
    };
    let (queries, single): (Vec<Query>, bool) =
        match target::resolve(&session, &args.selection).await? {
            Targets::Every(kinds) => (kinds.into_iter().map(query).collect(), false),
            Targets::Named(keys) => {
                for key in &keys {
                    target::read(&session, key).await?.with_context(|| {
                        format!("there is no {key} in the store; apply it first")
                    })?;
                }
                let of_kind = |kind: &Kind| {
                    let only: Vec<ObjectKey> =
                        keys.iter().filter(|key| key.kind == *kind).cloned().collect();
                    (!only.is_empty()).then(|| Query { only: Some(only), ..query(*kind) })
                };
                (Kind::ALL.iter().filter_map(of_kind).collect(), keys.len() == 1)
            }
        };

    let format = match args.output {
        None | Some(Output::Wide) => {
            let mut tables = Vec::new();
            for query in &queries {
                tables.push(query.table(&session).await?);
            }
            return print_tables(&tables.iter().collect::<Vec<_>>(), args.output.is_some());
        }
        Some(Output::Json) => Some(Data::Json),
        Some(Output::Yaml) => Some(Data::Yaml),
        Some(Output::Name) => None,
        Some(Output::Effective) => return effective::print(&session, &queries).await,
        Some(Output::Anthos) => return print_flat(&session, &queries, single).await,
    };
    let mut items = Vec::new();
    for query in &queries {
        for mut object in query.objects::<DynamicObject>(&session).await? {
            object.metadata.managed_fields = None;
            items.push((query.kind, with_defaults(query.kind, json!(object))));
        }
    }
    match (format, &items[..]) {
        (None, _) => Ok(items
            .iter()
            .try_for_each(|(kind, object)| say!("{kind}/{}", cell(&object["metadata"]["name"])))?),
        (Some(format), [(_, only)]) if single => print_data(only, format),
        (Some(format), _) => {
            let items: Vec<&Value> = items.iter().map(|(_, object)| object).collect();
            print_data(&json!({ "apiVersion": "v1", "kind": "List", "items": items }), format)
        }
    }
}

/// The store fills in no default of a Cluster's. One that has a template is printed as it was written,
/// since applying a default again would override the template.
fn with_defaults(kind: Kind, mut object: Value) -> Value {
    if kind == Kind::Cluster && object["spec"]["template"].is_null() {
        object["spec"] = inheritance::overlay(&json!(ClusterSpec::default()), &object["spec"]);
    }
    object
}

/// JSON, as its schema is. Several clusters make a list, which `apply` takes too.
async fn print_flat(session: &Session, queries: &[Query], single: bool) -> Result<()> {
    let [query @ Query { kind: Kind::Cluster, .. }] = queries else {
        bail!(
            "-o anthos prints clusters, with their pools; try `stockman get cluster NAME -o anthos`"
        );
    };
    let known = Known::with_clusters(session, query.objects(session).await?).await?;
    let documents: Vec<Value> =
        known.clusters.iter().map(|cluster| known.flat().show(cluster)).collect();
    match &documents[..] {
        [only] if single => print_data(only, Data::Json),
        _ => print_data(&json!(documents), Data::Json),
    }
}
