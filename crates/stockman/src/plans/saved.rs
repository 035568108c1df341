//! A plan in a file, which one job makes and another applies.
//!
//! CI keeps such files where many can read them, so a Secret's values stay in their own file.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};
use stockman_api::{Digest, keys};
use stockman_planner::prune::FileSet;
use stockman_server::plan::Forecast;
use stockman_store::documents::Sight;

use super::{proposal::Proposal, words::lines};
use crate::{
    cli::Recursion,
    manifests::{self, Manifests, STANDARD_INPUT},
    session::Session,
    terminal::printable,
};

const FORMAT: u32 = 1;
const MOST_DIFFERENCES: usize = 40;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    stockman_plan: u32,
    /// As `plan` printed it. Only the fingerprint decides whether it still holds.
    lines: Vec<String>,
    fingerprint: Option<Digest>,
    sight: Sight,
    sets: Vec<FileSet>,
    prune: bool,
    documents: Vec<(String, Value)>,
}

fn is_secret(value: &Value) -> bool {
    value["kind"] == "Secret"
}

impl SavedPlan {
    pub fn write(
        path: &Path,
        proposal: &Proposal,
        sight: Sight,
        forecast: &Forecast,
    ) -> Result<()> {
        let mut documents = proposal.manifests.documents();
        for (_, secret) in documents.iter_mut().filter(|(_, value)| is_secret(value)) {
            let own = &secret["metadata"];
            let origin = &own["annotations"][keys::APPLIED_FROM];
            *secret = json!({ "kind": "Secret", "name": own["name"], "namespace": own["namespace"], "origin": origin });
        }
        let (sets, prune, fingerprint) =
            (proposal.sets.clone(), proposal.prune, forecast.fingerprint);
        let saved = Self {
            stockman_plan: FORMAT,
            lines: lines(forecast),
            fingerprint,
            sight,
            sets,
            prune,
            documents,
        };
        Ok(fs_err::write(path, serde_json::to_string_pretty(&saved)? + "\n")?)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let saved = serde_json::from_str::<Self>(
            fs_err::read_to_string(path)?.trim_start_matches('\u{feff}'),
        );
        saved
            .ok()
            .filter(|saved| saved.stockman_plan == FORMAT && saved.fingerprint.is_some())
            .with_context(|| {
                format!(
                    "{}: it is no plan of this release's; save one with `stockman plan --out FILE`",
                    path.display()
                )
            })
    }

    /// The Secrets are read from `files`, or with none from where the plan read them.
    pub fn proposal(&self, files: &[PathBuf], recursion: Recursion) -> Result<Proposal> {
        let secrets = self.documents.iter().filter(|(_, value)| is_secret(value));
        let recorded: BTreeSet<&String> = secrets.map(|(file, _)| file).collect();
        let recorded =
            recorded.into_iter().filter(|file| *file != STANDARD_INPUT).map(PathBuf::from);
        let files = if files.is_empty() { recorded.collect() } else { files.to_vec() };
        let fix = "a plan holds no Secret's values, so name their files with -f";
        let given = manifests::values(&files, recursion).context(fix)?;
        let mut documents = self.documents.clone();
        for (file, saved) in documents.iter_mut().filter(|(_, value)| is_secret(value)) {
            let is_it = |(_, value): &&(String, Value)| {
                let (name, namespace) =
                    (&value["metadata"]["name"], &value["metadata"]["namespace"]);
                is_secret(value)
                    && *name == saved["name"]
                    && (namespace.is_null() || *namespace == saved["namespace"])
            };
            // Two clusters' files may each hold a Secret of this name, with no namespace.
            let shared_end = |(other, _): &&(String, Value)| {
                Path::new(other)
                    .iter()
                    .rev()
                    .zip(Path::new(file).iter().rev())
                    .take_while(|(a, b)| a == b)
                    .count()
            };
            let missing = || {
                format!(
                    "{file}: secret/{} is not at hand; {fix}",
                    saved["name"].as_str().unwrap_or_default()
                )
            };
            let mut secret =
                given.iter().filter(is_it).max_by_key(shared_end).with_context(missing)?.1.clone();
            secret["metadata"]["namespace"] = saved["namespace"].take();
            manifests::set_origin(&mut secret, saved["origin"].as_str());
            *saved = secret;
        }
        let manifests = Manifests::of(documents)?;
        Ok(Proposal {
            manifests,
            sets: self.sets.clone(),
            prune: self.prune,
            sight: Some(self.sight),
        })
    }

    /// Returns what it does, if that is still what was saved.
    pub async fn confirm(&self, proposal: &Proposal, session: &Session) -> Result<Forecast> {
        ensure!(
            proposal.sight(session).await? == self.sight,
            "it was made with a credential that can read Secrets; apply it with such a one, or plan again"
        );
        let present = proposal.forecast(session).await?;
        if present.fingerprint == self.fingerprint {
            return Ok(present);
        }
        let [then, now] = [self.lines.join("\n") + "\n", lines(&present).join("\n") + "\n"];
        let difference = |change: similar::Change<&str>| match change.tag() {
            ChangeTag::Equal => None,
            ChangeTag::Delete => Some(format!("\n  then: {}", printable(change.value().trim()))),
            ChangeTag::Insert => Some(format!("\n  now:  {}", change.value().trim())),
        };
        let diff = TextDiff::from_lines(&then, &now);
        let differences: String =
            diff.iter_all_changes().filter_map(difference).take(MOST_DIFFERENCES).collect();
        let cause = match differences.is_empty() {
            true => "\n  A Secret differs, an object was made anew, or this is another store.",
            false => &differences,
        };
        bail!("what it would do has changed, so nothing was applied; plan again{cause}")
    }
}
