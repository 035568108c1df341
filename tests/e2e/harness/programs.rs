//! Other builds of Stockman, and other programs in its catalogue.

use super::{Cluster, Host, eventually, words};

/// The last release, which `cargo xtask` builds from the repository's history.
pub const EARLIER: &str = r#""$REPO"/target/earlier/stockman"#;

impl Host {
    /// A cache of this test's own in `cache`, so that made-up programs stay out of the user's.
    pub fn copy_cache(&self) {
        self.run(r#"mkdir cache; cp -al "$STOCKMAN_CACHE"/{packages,files} cache/ 2>/dev/null || cp -r "$STOCKMAN_CACHE"/{packages,files} cache/"#);
    }

    /// Serves the folder `mirror`, with the BusyBox of a home that is up.
    pub fn start_mirror(&self) {
        self.run("mkdir -p mirror; busybox httpd -p 127.0.0.1:8000 -h mirror");
    }

    /// Makes the files in `mirror/FOLDER` the catalogue's only entry, for that tool.
    pub fn offer(&self, tool: &str, folder: &str) {
        self.run(&format!(
            r#"{{ echo 'tools:'; echo '  {tool}:'; for file in mirror/{folder}/*; do
                echo "    - {{url: 'http://127.0.0.1:8000/${{file#*/}}', sha256: '$(sha256sum "$file" | cut -c-64)'}}"
            done; }} > home/catalogue.yaml"#
        ));
    }

    /// The checksum of what each process runs whose command line matches, in the order of their pids.
    pub fn checksums(&self, pattern: &str) -> Vec<String> {
        words(&self.run(&format!(
            "for pid in $(pgrep -f '{pattern}'); do sha256sum < /proc/$pid/exe | cut -c-64 || true; done"
        )))
    }

    pub fn checksum(&self, file: &str) -> String {
        self.run(&format!("sha256sum < {file} | cut -c-64"))
    }
}

impl Cluster<'_> {
    /// Waits until the manager has looked, and every machine runs what it has for them.
    #[track_caller]
    pub fn await_newest_revision(&self, agent: &str) {
        let machines = self.masters().len() + self.workers().len();
        let all_new = vec![self.host.checksum(agent); machines];
        let updated = || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            let status = self.host.json("stockman status -o json");
            status["clusters"][0]["revision"]["updated"].as_u64().unwrap_or(0) as usize
        };
        // The machines take turns, and one that restarts its API server on busy cores takes a minute.
        for count in 1..machines {
            eventually(&format!("{count} of the machines are up to date"), || updated() >= count);
        }
        eventually("every machine is up to date", || {
            updated() == machines && self.host.checksums("^/opt/stockman/stockman agent") == all_new
        });
    }

    /// Waits until a rollout has stopped for that cause, and its machine works again.
    #[track_caller]
    pub fn await_rollback(&self, cause: &str) {
        self.host.why_says(&format!("cluster/{}", self.name), &["rolled them back", cause]);
        eventually("the machine has returned", || {
            !self.admin("get machines -o json").contains("revisionStep")
                && self.waiting(&format!("cluster/{}", self.name)).is_empty()
        });
    }
}
