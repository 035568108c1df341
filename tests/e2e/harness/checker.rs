//! Holds a settled fleet to the invariants, from the outside and with none of the product's code.

use super::{Cluster, words};

impl Cluster<'_> {
    /// Each Machine has one instance, one process 1 and, if a worker, one Ready Node.
    /// Nothing exists besides.
    #[track_caller]
    pub fn assert_settled_at(&self, workers: usize) {
        let sorted = |mut names: Vec<String>| {
            names.sort();
            names
        };
        assert_eq!(self.workers().len(), workers, "worker Machines");
        assert_eq!(self.nodes(), self.workers(), "Nodes against Machines");
        assert_eq!(self.ready_nodes(), workers, "Ready Nodes");

        let ids = words(&self.admin("get machines -A -o jsonpath='{.items[*].spec.providerID}'"));
        let local = sorted(
            ids.iter()
                .filter_map(|id| id.strip_prefix("stockman-local:///"))
                .map(String::from)
                .collect(),
        );
        assert_eq!(
            sorted(words(&self.host.run("ls home/local/machines"))),
            local,
            "instances on disk"
        );
        let running = self
            .host
            .run(r#"pgrep -af "^stockman local-helper init $STOCKMAN_HOME/" | sed 's|.*/||'"#);
        assert_eq!(sorted(words(&running)), local, "running instances");
        let simulated = self.host.run("ls home/sim | wc -l");
        assert_eq!(simulated, (ids.len() - local.len()).to_string(), "simulated instances");
    }
}
