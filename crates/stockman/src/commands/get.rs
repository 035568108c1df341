//! `get`. The store lays out the tables, so they match kubectl's.

use std::io::Write;

use anyhow::{Context, Result, bail};
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Cluster, Kind, ObjectKey};
use stockman_store::Raw;

use super::print_data;
use crate::{
    cli::{Data, Get, Output},
    home::Home,
    manifests::Known,
    say,
    session::Session,
    target::{self, Targets},
};

/// One kind's objects, or some of them.
pub struct Query {
    pub kind: Kind,
    pub namespace: String,
    pub params: ListParams,
    pub only: Option<Vec<ObjectKey>>,
}

impl Query {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: String::new(), params: ListParams::default(), only: None }
    }

    /// Empty for all of them, and for a kind that has none.
    fn namespace(&self) -> &str {
        if self.kind.is_namespaced() { &self.namespace } else { "" }
    }

    fn includes(&self, object: &impl Resource) -> bool {
        let is = |key: &ObjectKey| {
            object.name_any() == key.name && object.namespace().unwrap_or_default() == key.namespace
        };
        self.only.as_ref().is_none_or(|keys| keys.iter().any(is))
    }

    async fn objects(&self, session: &Session) -> Result<Vec<DynamicObject>> {
        let mut objects: Vec<DynamicObject> =
            session.select(&self.kind.resource(), self.namespace(), &self.params).await?;
        objects.retain(|object| self.includes(object));
        Ok(objects)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    column_definitions: Option<Vec<Value>>,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
    object: Raw,
}

pub async fn get(home: &Home, args: Get) -> Result<()> {
    let session = Session::open(home).await?;
    let namespace = args.selection.namespace.name.clone().unwrap_or_default();
    if !namespace.is_empty() {
        stockman_api::validation::dns_label("--namespace", &namespace, 63)?;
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
            return print_tables(&session, &queries, args.output.is_some()).await;
        }
        Some(Output::Json) => Some(Data::Json),
        Some(Output::Yaml) => Some(Data::Yaml),
        Some(Output::Name) => None,
        Some(Output::Anthos) => return print_flat(&session, &queries, single).await,
    };
    let mut items = Vec::new();
    for query in &queries {
        for mut object in query.objects(&session).await? {
            object.metadata.managed_fields = None;
            items.push((query.kind, json!(object)));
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

/// JSON, as its schema is. Several clusters make a list, which `apply` takes too.
async fn print_flat(session: &Session, queries: &[Query], single: bool) -> Result<()> {
    let [query @ Query { kind: Kind::Cluster, .. }] = queries else {
        bail!(
            "-o anthos prints clusters, with their pools; try `stockman get cluster NAME -o anthos`"
        );
    };
    let chosen = query.objects(session).await?;
    let known = Known::read(session).await?;
    let is_chosen = |cluster: &&Cluster| chosen.iter().any(|own| own.uid() == cluster.uid());
    let documents: Vec<Value> =
        known.clusters.iter().filter(is_chosen).map(|own| known.flat().show(own)).collect();
    match &documents[..] {
        [only] if single => print_data(only, Data::Json),
        _ => print_data(&json!(documents), Data::Json),
    }
}

/// Users' text may hold tabs or a terminal's escape codes.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    }
}

pub async fn print_tables(session: &Session, queries: &[Query], wide: bool) -> Result<()> {
    let mut tables = Vec::new();
    for query in queries {
        tables.extend(table(session, query, wide, queries.len() > 1).await?);
    }
    if tables.is_empty() {
        eprintln!("None found.");
        return Ok(());
    }
    Ok(say!("{}", tables.join("\n\n"))?)
}

async fn table(
    session: &Session,
    query: &Query,
    wide: bool,
    with_kind: bool,
) -> Result<Option<String>> {
    let namespace = Some(query.namespace()).filter(|namespace| !namespace.is_empty());
    let mut request =
        kube::core::Request::new(DynamicObject::url_path(&query.kind.resource(), namespace))
            .list(&query.params)?;
    request.headers_mut().insert("accept", "application/json;as=Table;g=meta.k8s.io;v=v1".parse()?);
    let table: Table = session.store.request(request).await?;

    let columns = table.column_definitions.unwrap_or_default();
    let shown: Vec<usize> =
        (0..columns.len()).filter(|&index| wide || columns[index]["priority"] == 0).collect();
    let with_namespace = query.kind.is_namespaced() && namespace.is_none();
    let line = |first: String, cells: Vec<String>| {
        with_namespace.then_some(first).into_iter().chain(cells).collect::<Vec<_>>().join("\t")
    };
    let mut lines = vec![line(
        "NAMESPACE".to_owned(),
        shown.iter().map(|&i| cell(&columns[i]["name"]).to_uppercase()).collect(),
    )];
    for row in table.rows.iter().flatten().filter(|row| query.includes(&row.object)) {
        let named = |&index: &usize| match row.cells.get(index).map(cell).unwrap_or_default() {
            name if index == 0 && with_kind => format!("{}/{name}", query.kind),
            other => other,
        };
        lines.push(line(
            row.object.namespace().unwrap_or_default(),
            shown.iter().map(named).collect(),
        ));
    }
    let mut aligned = tabwriter::TabWriter::new(Vec::new()).padding(3);
    aligned.write_all(lines.join("\n").as_bytes())?;
    let aligned = String::from_utf8(aligned.into_inner()?)?;
    Ok((lines.len() > 1).then(|| aligned.lines().map(str::trim_end).collect::<Vec<_>>().join("\n")))
}
