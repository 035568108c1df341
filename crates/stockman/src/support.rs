//! How long Kubernetes' makers go on mending each version that a cluster runs.

use std::collections::BTreeMap;

use jiff::civil::Date;
use kube::ResourceExt;
use stockman_api::Cluster;
use stockman_artifacts::Catalogue;

pub struct Support {
    /// Like `Kubernetes 1.34`.
    pub subject: String,
    pub has_ended: bool,
    pub message: String,
}

/// One for each minor version in use. A cluster that someone else runs is theirs to upgrade.
pub fn of(catalogue: &Catalogue, clusters: &[Cluster], today: Date) -> Vec<Support> {
    let mut in_use: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for cluster in clusters.iter().filter(|cluster| !cluster.is_external()) {
        if let Some(version) = cluster.foundation().map(|foundation| foundation.version) {
            let key = (version.minor_name(), catalogue.end_of_life(version));
            in_use.entry(key).or_default().push(cluster.name_any());
        }
    }
    let describe = |((minor, end), names): ((String, Option<Date>), Vec<String>)| {
        let has_ended = end.is_some_and(|end| end < today);
        let message = match end {
            Some(end) if has_ended => format!(
                "its end of life was on {end}, so it gets no security fixes; upgrade {}",
                names.join(", ")
            ),
            Some(end) => format!("its end of life is on {end}"),
            None => "the catalogue does not have its end of life".to_owned(),
        };
        Support { subject: format!("Kubernetes {minor}"), has_ended, message }
    };
    in_use.into_iter().map(describe).collect()
}

pub fn today() -> Date {
    jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).date()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_version_is_supported_through_its_last_day() {
        let mut catalogue = Catalogue::default();
        catalogue.add("own".as_ref(), b"endOfLife: {'1.40': 2030-02-28}").unwrap();
        let cluster = |name: &str, version: &str| {
            let foundation =
                json!({ "version": version, "pods": "10.1.0.0/16", "services": "10.2.0.0/16" });
            let spec = json!({ "site": "a", "version": version });
            let cluster = json!({ "metadata": { "name": name }, "spec": spec, "status": { "foundation": foundation } });
            serde_json::from_value(cluster).unwrap()
        };
        let clusters = [cluster("a", "1.40.1"), cluster("b", "1.41.0"), cluster("c", "1.40.2")];
        let on = |day: &str| of(&catalogue, &clusters, day.parse().unwrap());
        let [last_day, later] = [on("2030-02-28"), on("2030-03-01")];
        assert_eq!(
            (last_day[0].has_ended, &*last_day[0].message),
            (false, "its end of life is on 2030-02-28")
        );
        assert!(later[0].has_ended && later[0].message.ends_with("upgrade a, c"));
        assert_eq!((&*later[1].subject, later[1].has_ended), ("Kubernetes 1.41", false));
    }
}
