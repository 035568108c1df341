//! `get -o effective`: each value of the spec in effect, and where it comes from.

use std::io::Write;

use anyhow::{Result, bail};
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, Kind, NodePool, inheritance, keys, validation};

use crate::{
    session::Session,
    tables::{Query, cell},
    terminal::say,
};

/// An add-on's manifests would fill the screen. `-o yaml` has them.
const LONGEST_VALUE: usize = 60;

struct Row {
    field: String,
    value: Value,
    origin: String,
}

pub async fn print(session: &Session, queries: &[Query]) -> Result<()> {
    let mut tables = Vec::new();
    for query in queries {
        match query.kind {
            Kind::Cluster => {
                for cluster in query.objects::<Cluster>(session).await? {
                    tables.push(table(
                        &format!("cluster/{}", cluster.title()),
                        of_cluster(&cluster),
                    )?);
                }
            }
            Kind::NodePool => {
                for pool in query.objects::<NodePool>(session).await? {
                    let title = format!(
                        "nodepool/{} in {}",
                        pool.name_any(),
                        pool.namespace().unwrap_or_default()
                    );
                    tables.push(table(&title, of_pool(&pool))?);
                }
            }
            _ => bail!(
                "-o effective prints clusters and pools; try `stockman get cluster NAME -o effective`"
            ),
        }
    }
    Ok(say!("{}", tables.join("\n\n"))?)
}

fn of_cluster(cluster: &Cluster) -> Vec<Row> {
    let (spec, written) = (json!(cluster.spec), cluster.written_spec());
    let inherited =
        cluster.layers.as_ref().map(|layers| layers.inherited.clone()).unwrap_or_default();
    let template = cluster.followed_template().map_or(String::new(), |followed| {
        format!("template {} {}", followed.name, followed.revision).trim_end().to_owned()
    });
    let asked_version = cluster.followed_template().map(|followed| &followed.cluster["version"]);
    let mut rows = Vec::new();
    // A value that is switched off is in no serialized spec, and may be the very override that is looked for.
    let all = inheritance::overlay(&inheritance::overlay(&spec, &inherited), &written);
    for (path, value) in
        inheritance::leaves(&all).into_iter().filter(|(path, _)| *path != ["addons"])
    {
        let origin = if !inheritance::at(&written, &path).is_null() {
            "cluster".to_owned()
        } else if path == ["version"] && asked_version.is_some_and(|asked| asked != value) {
            format!("kept, since {template} names an older one")
        } else if !inheritance::at(&inherited, &path).is_null() {
            template.clone()
        } else {
            "default".to_owned()
        };
        rows.push(Row { field: path.join("."), value: value.clone(), origin });
    }
    for addon in &cluster.spec.addons {
        let own = written["addons"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|own| own["name"] == *addon.name);
        let value = match (&addon.chart, &addon.config_map) {
            (Some(chart), _) => format!("chart {} {}", chart.name, chart.version),
            (_, Some(name)) => format!("ConfigMap {name}"),
            _ => "manifests".to_owned(),
        };
        let origin = if own { "cluster".to_owned() } else { template.clone() };
        rows.push(Row { field: format!("addons[{}]", addon.name), value: value.into(), origin });
    }
    rows
}

fn of_pool(pool: &NodePool) -> Vec<Row> {
    let (spec, given) = (json!(pool.spec), validation::last_given(pool).unwrap_or_default());
    let template = pool.labels().get(keys::TEMPLATE_LABEL);
    let row = |(path, value): (Vec<&str>, &Value)| {
        let template = template.filter(|_| inheritance::at(&given, &path) == value);
        let origin = template.map_or("pool".to_owned(), |name| format!("template {name}"));
        Row { field: path.join("."), value: value.clone(), origin }
    };
    inheritance::leaves(&spec).into_iter().map(row).collect()
}

fn table(title: &str, rows: Vec<Row>) -> Result<String> {
    let mut aligned = tabwriter::TabWriter::new(Vec::new()).padding(3);
    writeln!(aligned, "FIELD\tVALUE\tFROM")?;
    for Row { field, value, origin } in rows {
        let whole = cell(&value).replace(['\n', '\t'], " ");
        let mut shown: String = whole.chars().take(LONGEST_VALUE).collect();
        if shown.len() < whole.len() {
            shown.push('…');
        }
        writeln!(aligned, "{}\t{shown}\t{origin}", cell(&field.into()))?;
    }
    Ok(format!("{title}\n{}", String::from_utf8(aligned.into_inner()?)?.trim_end()))
}
