//! Finds the clients of deprecated APIs in the API server's audit log, which marks their requests.
//!
//! The API server's metrics would not do. They name no client, and Kubernetes' own garbage collector
//! watches every API that is served.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use flate2::read::GzDecoder;
use jiff::Timestamp;
use serde::Deserialize;
use stockman_api::agent::DeprecatedApiUse;

const REMOVED_RELEASE: &str = "k8s.io/removed-release";

/// These visit whatever the API server offers, and so stop by themselves when an API goes.
const FOLLOW_DISCOVERY: [&str; 5] = [
    "system:apiserver",
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:resourcequota-controller",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    user: User,
    #[serde(default)]
    user_agent: String,
    object_ref: Resource,
    stage_timestamp: Timestamp,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    resource: String,
    api_version: String,
    #[serde(default)]
    api_group: String,
}

/// Reads the log and its earlier parts, which are named `audit-TIME.log.gz`.
pub fn find(log_dir: &Path, since: Timestamp) -> io::Result<Vec<DeprecatedApiUse>> {
    let mut found = BTreeSet::new();
    for entry in fs_err::read_dir(log_dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with("audit")
            || Timestamp::try_from(entry.metadata()?.modified()?).is_ok_and(|at| at < since)
        {
            continue;
        }
        let file = fs_err::File::open(entry.path())?;
        if name.ends_with(".gz") {
            scan(GzDecoder::new(file), since, &mut found)?;
        } else {
            scan(file, since, &mut found)?;
        }
    }
    Ok(found.into_iter().collect())
}

fn scan(
    log: impl Read,
    since: Timestamp,
    found: &mut BTreeSet<DeprecatedApiUse>,
) -> io::Result<()> {
    for line in BufReader::new(log).split(b'\n') {
        let line = line?;
        // Nearly every line is passed over here, without being parsed.
        let marked = str::from_utf8(&line).ok().filter(|line| line.contains(REMOVED_RELEASE));
        let event = marked.and_then(|line| serde_json::from_str::<Event>(line).ok());
        found.extend(event.filter(|event| event.stage_timestamp >= since).and_then(summarise));
        if found.len() > DeprecatedApiUse::MOST {
            found.pop_last();
        }
    }
    Ok(())
}

fn summarise(mut event: Event) -> Option<DeprecatedApiUse> {
    let Resource { resource, api_version, api_group } = event.object_ref;
    let user =
        Some(event.user.username).filter(|name| !FOLLOW_DISCOVERY.contains(&name.as_str()))?;
    let found = DeprecatedApiUse {
        removed_in: event.annotations.remove(REMOVED_RELEASE)?,
        api: format!("{resource}.{api_version}.{api_group}").trim_end_matches('.').to_owned(),
        user,
        program: event.user_agent.split(' ').next().unwrap_or_default().to_owned(),
    };
    Some(found.bounded())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn line(user: &str, time: &str, annotation: &str) -> String {
        let event = json!({
            "user": { "username": user },
            "userAgent": "policy-sync/2.1 (linux/amd64)",
            "objectRef": { "resource": "flowschemas", "apiVersion": "v1beta3", "apiGroup": "x.k8s.io" },
            "stageTimestamp": time,
            "annotations": { annotation: "1.32" },
        });
        format!("{event}\n")
    }

    #[test]
    fn recent_clients_are_found_once_each_in_every_part_of_the_log() {
        let (folder, today) = (tempfile::tempdir().unwrap(), "2020-01-02T10:00:00.000001Z");
        let lines = [
            line("ci", today, REMOVED_RELEASE),
            line("ci", today, REMOVED_RELEASE),
            line("mended", "2020-01-01T10:00:00Z", REMOVED_RELEASE),
            line("modern", today, "k8s.io/other"),
            line(FOLLOW_DISCOVERY[2], today, REMOVED_RELEASE),
            format!("{{\"annotations\":{{\"{REMOVED_RELEASE}\": cut off"),
        ];
        std::fs::write(folder.path().join("audit.log"), lines.concat()).unwrap();
        let earlier = std::fs::File::create(folder.path().join("audit-2020.log.gz")).unwrap();
        let mut earlier = flate2::write::GzEncoder::new(earlier, Default::default());
        earlier.write_all(line("nightly", today, REMOVED_RELEASE).as_bytes()).unwrap();
        earlier.finish().unwrap();

        let found = find(folder.path(), "2020-01-02T00:00:00Z".parse().unwrap()).unwrap();
        assert_eq!(found.iter().map(|own| &*own.user).collect::<Vec<_>>(), ["ci", "nightly"]);
        assert_eq!(found[0].api, "flowschemas.v1beta3.x.k8s.io");
        assert_eq!((&*found[0].program, &*found[0].removed_in), ("policy-sync/2.1", "1.32"));
    }
}
