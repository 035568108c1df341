//! Bounds text that comes from a cluster, an agent or a provider.

/// In bytes. A message is copied from a Machine to its set, its pool and its Cluster, and each
/// change of it is a write to the store.
pub const LONGEST: usize = 1024;
const CUT: &str = "…";

/// The text, or as much of its start as fits in [`LONGEST`].
pub fn bounded(mut text: String) -> String {
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST - CUT.len()));
        text.push_str(CUT);
        text.shrink_to_fit();
    }
    text
}

/// Parses a URL that has no user, password, query or fragment, and nothing but printable ASCII.
pub(crate) fn plain_url(text: &str) -> Option<url::Url> {
    let url =
        url::Url::parse(text).ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_graphic()))?;
    let extras = [url.password(), url.query(), url.fragment()];
    (url.username().is_empty() && extras.iter().all(Option::is_none)).then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Condition, Digest, Fault,
        agent::{Health, Report},
    };

    #[test]
    fn text_is_cut_between_characters_and_only_once() {
        let cut = bounded("é".repeat(700_000));
        assert!(cut.len() <= LONGEST && cut.ends_with("é…"));
        assert_eq!(bounded(cut.clone()), cut);
        assert_eq!(bounded("x".repeat(LONGEST)), "x".repeat(LONGEST));
    }

    #[test]
    fn conditions_faults_and_reports_are_bounded() {
        let long = || "x".repeat(1_400_000);
        let condition = Condition::new("Ready", false, "", long(), jiff::Timestamp::UNIX_EPOCH);
        assert_eq!(condition.message.len(), LONGEST);
        assert_eq!(Fault::transient(long()).message.len(), LONGEST);

        let images = (0..5_000).map(|n| (Digest::of(n.to_string()), Some("y".repeat(2_000))));
        let report = Report {
            health: Health::Failing(long()),
            images: images.collect(),
            ..Report::default()
        };
        let report = report.bounded();
        assert_eq!(report.health, Health::Failing(bounded(long())));
        assert!(serde_json::to_vec(&report).unwrap().len() < 1_200_000);
    }
}
