//! Calls to providers. Each ends with a look-up, so the next pass sees what really happened.

use jiff::Timestamp;
use kube::Api;
use stockman_api::{
    Admission, Fault, Instance, Machine, MachineId, OwnerTags,
    agent::{TOKEN_LIFETIME, UserData},
};
use stockman_providers::Order;

use crate::{Fleet, fault, observe::inventory::look_up};

pub async fn create(
    fleet: &Fleet,
    machine: MachineId,
    cluster: String,
    admission: Admission,
) -> Result<(), Fault> {
    let site_name = admission.site.clone();
    let (site, provider) = fleet.provider(&site_name)?;
    let store = {
        let snapshot = &mut fleet.state().snapshot;
        // Should the reply be lost, what was known before says nothing any more.
        snapshot
            .inventories
            .get_mut(&site_name)
            .map(|inventory| inventory.absent.remove(&machine.uid));
        snapshot.store.clone()
    };
    let expiry = Timestamp::now().as_second().saturating_add_unsigned(TOKEN_LIFETIME.as_secs());
    let user_data = UserData {
        manager_url: fleet.settings.agent_url.clone(),
        manager_ca: fleet.credentials.ca.certificate().to_owned(),
        token: fleet.credentials.token(&machine, expiry),
        machine: machine.clone(),
    };
    let order = Order {
        owner: OwnerTags { store, cluster, machine: machine.clone() },
        admission,
        user_data,
    };
    let created = provider.create(&site, order).await;
    created.and(look_up(fleet, &site_name, &machine).await)
}

pub async fn start(fleet: &Fleet, site_name: &str, instance: &Instance) -> Result<(), Fault> {
    let (site, provider) = fleet.provider(site_name)?;
    provider.start(&site, instance).await?;
    look_up(fleet, site_name, &instance.owner.machine).await
}

pub async fn delete(fleet: &Fleet, site_name: &str, instance: &Instance) -> Result<(), Fault> {
    let (site, provider) = fleet.provider(site_name)?;
    provider.delete(&site, instance).await?;
    look_up(fleet, site_name, &instance.owner.machine).await
}

pub async fn sweep(fleet: &Fleet, site: &str, instance: &Instance) -> Result<(), Fault> {
    let id = &instance.owner.machine;
    let machines = Api::<Machine>::namespaced(fleet.store.clone(), &id.namespace);
    let stored = machines.get_metadata_opt(&id.name).await.map_err(fault)?;
    if stored.is_some_and(|machine| machine.metadata.uid.as_ref() == Some(&id.uid)) {
        return Err(Fault::transient("its Machine exists after all"));
    }
    if let Ok(cluster) = fleet.cluster_client(&id.namespace) {
        super::nodes::delete(&cluster, &id.name, Some(&instance.provider_id)).await?;
    }
    delete(fleet, site, instance).await
}
