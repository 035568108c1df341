//! What an operator does with a ClusterTemplate.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, ClusterTemplateSpec, Kind, keys};
use stockman_planner::Verb;

use crate::{event::TemplateEdit, helm, simulation::Simulation};

pub const TEMPLATE: &str = "standard";

impl Simulation {
    pub(crate) fn create_template(&mut self, version: &str, pool: Value, waves: Value) {
        let cluster = json!({ "site": "site", "version": version });
        let spec =
            json!({ "cluster": cluster, "pools": [{ "name": "w", "spec": pool }], "waves": waves });
        self.create(Kind::ClusterTemplate, json!({ "name": TEMPLATE }), spec);
    }

    /// The Cluster leaves its version to the template, and hands its pool over.
    pub(crate) fn follow_template(&mut self) {
        let Some(cluster) = self.reality().store.cluster().cloned() else { return };
        let Some(mut pool) = self.reality().store.pool().cloned() else { return };
        if self.reality().store.template().is_none() {
            self.create_template(&cluster.spec.version, json!(pool.spec), json!([]));
        }
        let mut written = cluster.written_spec();
        json_patch::merge(&mut written, &json!({ "template": TEMPLATE, "version": null }));
        let follower = Cluster::from_parts(cluster.metadata, written, cluster.status).unwrap();
        self.write(Verb::Update, follower.into());
        pool.labels_mut().insert(keys::TEMPLATE_LABEL.to_owned(), TEMPLATE.to_owned());
        self.write(Verb::Update, pool.into());
    }

    pub(crate) fn edit_template(&mut self, edit: TemplateEdit) {
        let Some(mut template) = self.reality().store.template().cloned() else { return };
        let earlier = template.revision_to_undo_to().cloned();
        let ClusterTemplateSpec { cluster, pools, paused, .. } = &mut template.spec;
        match edit {
            TemplateEdit::Version(version) => cluster["version"] = json!(version),
            TemplateEdit::MachineType(name) => name.clone_into(&mut pools[0].spec.machine_type),
            TemplateEdit::Addon(spec) => cluster["addons"] = json!([helm::addon(spec)]),
            TemplateEdit::Pause(on) => *paused = on,
            TemplateEdit::Undo => {
                let Some(earlier) = earlier else { return };
                (*cluster, *pools) = (earlier.cluster, earlier.pools);
            }
        }
        self.write(Verb::Update, template.into());
    }
}
