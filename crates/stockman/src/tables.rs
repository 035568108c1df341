//! Lists objects as tables. The store lays them out, so they match kubectl's.

use std::io::Write;

use anyhow::{Context, Result};
use kube::{Api, Resource, ResourceExt, api::ListParams, core::Request};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use stockman_api::{Kind, ObjectKey, ScopeKey};
use stockman_store::{Raw, api_of};

use crate::{
    session::{Session, readable},
    terminal::{note, printable, say},
};

/// One kind's objects, or some of them.
pub struct Query {
    pub kind: Kind,
    /// `None` means all namespaces.
    pub namespace: Option<String>,
    pub params: ListParams,
    pub only: Option<Vec<ObjectKey>>,
}

impl Query {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: None, params: ListParams::default(), only: None }
    }

    fn api(&self, session: &Session) -> Api<Raw> {
        api_of(&session.store, self.kind, self.namespace.as_deref())
    }

    fn includes(&self, object: &impl Resource) -> bool {
        let is = |key: &ObjectKey| {
            object.name_any() == key.name && ScopeKey::of(object.meta()) == key.scope
        };
        self.only.as_ref().is_none_or(|keys| keys.iter().any(is))
    }

    pub async fn objects<K: DeserializeOwned>(&self, session: &Session) -> Result<Vec<K>> {
        let stored = self.api(session).list(&self.params).await.context("cannot read the store")?;
        let included = stored.into_iter().filter(|object| self.includes(object));
        Ok(readable(&self.kind.to_string(), included))
    }

    /// Each row comes with its object's metadata.
    pub async fn table(&self, session: &Session) -> Result<Table> {
        self.request_table(session, "Metadata").await
    }

    /// Each row comes with its whole object, for [`Table::into_objects`].
    pub async fn table_with_objects(&self, session: &Session) -> Result<Table> {
        self.request_table(session, "Object").await
    }

    async fn request_table(&self, session: &Session, include: &str) -> Result<Table> {
        let mut request = Request::new(self.api(session).resource_url()).list(&self.params)?;
        *request.uri_mut() = format!("{}&includeObject={include}", request.uri()).parse()?;
        request
            .headers_mut()
            .insert("accept", "application/json;as=Table;g=meta.k8s.io;v=v1".parse()?);
        let answer: StoredTable = session.store.request(request).await?;
        let mut rows = answer.rows.unwrap_or_default();
        rows.retain(|row| self.includes(&row.object));
        Ok(Table {
            kind: self.kind,
            spans_namespaces: self.kind.is_namespaced() && self.namespace.is_none(),
            columns: answer.column_definitions.unwrap_or_default(),
            rows,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredTable {
    column_definitions: Option<Vec<Value>>,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
    object: Raw,
}

pub struct Table {
    kind: Kind,
    spans_namespaces: bool,
    columns: Vec<Value>,
    rows: Vec<Row>,
}

impl Table {
    pub fn into_objects<K: DeserializeOwned>(self) -> Vec<K> {
        readable(&self.kind.to_string(), self.rows.into_iter().map(|row| row.object))
    }

    fn render(&self, wide: bool, with_kind: bool) -> Result<String> {
        let is_shown = |index: &usize| wide || self.columns[*index]["priority"] == 0;
        let shown: Vec<usize> = (0..self.columns.len()).filter(is_shown).collect();
        let mut aligned = tabwriter::TabWriter::new(Vec::new()).padding(3);
        let mut write_line = |namespace: String, mut cells: Vec<String>| {
            if self.spans_namespaces {
                cells.insert(0, namespace);
            }
            writeln!(aligned, "{}", cells.join("\t"))
        };
        let heading = |index: &usize| cell(&self.columns[*index]["name"]).to_uppercase();
        write_line("NAMESPACE".to_owned(), shown.iter().map(heading).collect())?;
        for row in &self.rows {
            let text = |&index: &usize| match row.cells.get(index).map(cell).unwrap_or_default() {
                name if index == 0 && with_kind => format!("{}/{name}", self.kind),
                other => other,
            };
            write_line(
                row.object.namespace().unwrap_or_default(),
                shown.iter().map(text).collect(),
            )?;
        }
        let aligned = String::from_utf8(aligned.into_inner()?)?;
        Ok(aligned.lines().map(str::trim_end).collect::<Vec<_>>().join("\n"))
    }
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}

/// Leaves out the tables that have no rows. Where there are several, each name shows its kind.
pub fn print_tables(tables: &[&Table], wide: bool) -> Result<()> {
    let mut texts = Vec::new();
    for table in tables.iter().filter(|table| !table.rows.is_empty()) {
        texts.push(table.render(wide, tables.len() > 1)?);
    }
    if texts.is_empty() {
        note!("None found.");
        return Ok(());
    }
    Ok(say!("{}", texts.join("\n\n"))?)
}
