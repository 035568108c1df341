//! What a person does, as `why` tells them to, where Stockman rightly does nothing by itself.

use kube::ResourceExt;
use stockman_api::{Condition, Machine, Object, Phase, keys};
use stockman_planner::Verb;

use crate::Simulation;

fn waits_for<'a>(object: &'a Object, reason: &str) -> Option<&'a Condition> {
    let conditions = match object {
        Object::Site(site) => &site.status.as_ref()?.conditions,
        Object::Machine(machine) => &machine.status.as_ref()?.conditions,
        _ => return None,
    };
    conditions.get(Condition::READY).filter(|ready| ready.reason == reason)
}

impl Simulation {
    pub(crate) fn do_as_why_says(&mut self) {
        self.step_in_where_repair_gave_up();
        self.replace_control_plane_beyond_repair();
        self.delete_what_is_really_gone();
        self.discard_kept_instance();
        self.retry_revisions();
        self.go_on_without_last_backup();
    }

    pub(crate) fn delete_what_is_really_gone(&mut self) {
        let reality = self.reality();
        let is_gone = |object: &&Object| {
            waits_for(object, "ManyMissing").is_some()
                && matches!(object, Object::Machine(machine) if reality.servers.iter().all(|server| server.instance.owner.machine != machine.id()))
        };
        let gone: Vec<Object> = reality.store.objects.values().filter(is_gone).cloned().collect();
        drop(reality);
        for machine in gone {
            self.show(stockman_checker::Action::UserDeletesWorker);
            self.write(Verb::Delete, machine);
        }
    }

    fn discard_kept_instance(&mut self) {
        let reality = self.reality();
        let named = reality.store.objects.values().find_map(|site| {
            let message = &waits_for(site, "InstanceKept")?.message;
            let mut instances = reality.servers.iter().map(|server| &server.instance);
            let kept = instances.find(|own| message.contains(&format!("{} ", own.provider_id)))?;
            Some((site.clone(), kept.owner.machine.uid.clone()))
        });
        drop(reality);
        if let Some((mut site, uid)) = named {
            let annotations = site.meta_mut().annotations.get_or_insert_default();
            annotations
                .entry(keys::DISCARD_INSTANCES.to_owned())
                .or_default()
                .push_str(&format!("{uid},"));
            self.write(Verb::Update, site);
        }
    }

    /// A fault during its trial makes working programs look broken.
    fn retry_revisions(&mut self) {
        let reality = self.reality();
        let status = reality.store.cluster().and_then(|cluster| cluster.status.as_ref());
        let rejection = status.and_then(|status| status.revision.as_ref()?.rejected.as_ref());
        let works = |machine: &&Machine| machine.phase() == Some(Phase::Running);
        let any = rejection.and(reality.store.machines().find(works)).cloned();
        drop(reality);
        if let Some(mut machine) = any {
            machine.annotations_mut().insert(keys::RETRY_REVISION.to_owned(), "true".to_owned());
            self.write(Verb::Update, machine.into());
        }
    }
}
