//! Calls to a Site's provider.

use jiff::Timestamp;
use stockman_api::{
    Fault, Instance, MachineId, OwnerTags, ResolvedSpec,
    agent::{TOKEN_LIFETIME, UserData},
};
use stockman_planner::enrolment;
use stockman_providers::{Order, Trial};

use crate::{context::Context, reconcile::Switch};

pub async fn create(
    context: &Context,
    machine: &MachineId,
    cluster: String,
    resolved_spec: ResolvedSpec,
) -> Result<(), Fault> {
    let (site, provider) = context.provider(&resolved_spec.site)?;
    context.ensure_callable_from(&site)?;
    let found = context.state.cluster(&machine.namespace);
    let (snapshot, _) = found.ok_or_else(|| Fault::transient("the Cluster is gone"))?;
    let endpoint = enrolment::virtual_address(&snapshot, machine, &resolved_spec);
    let (manager_url, other_managers) = match enrolment::advertised_manager(&site) {
        Some(url) => (url, Vec::new()),
        None => (context.settings.agent_url.clone(), snapshot.managers.clone()),
    };
    // A cloud takes minutes, and a snapshot keeps alive all that has changed since.
    drop(snapshot);
    let expiry = Timestamp::now().as_second().saturating_add_unsigned(TOKEN_LIFETIME.as_secs());
    let user_data = UserData {
        manager_url,
        other_managers,
        manager_ca: context.credentials.ca.certificate().to_owned(),
        token: context.credentials.token(machine, expiry),
        machine: machine.clone(),
    };
    let owner = OwnerTags { store: context.identity.clone(), cluster, machine: machine.clone() };
    provider.create(&site, Order { owner, resolved_spec, user_data, endpoint }).await.map(drop)
}

pub async fn switch(
    context: &Context,
    site: &str,
    instance: &Instance,
    switch: Switch,
) -> Result<(), Fault> {
    let (site, provider) = context.provider(site)?;
    match switch {
        Switch::Start => provider.start(&site, instance).await,
        Switch::Reboot => provider.reboot(&site, instance).await,
        Switch::Delete => provider.delete(&site, instance).await,
        Switch::Release => provider.release(&site, instance).await,
        Switch::Adopt => provider.retag(&site, instance, context.identity.clone()).await,
    }
}

pub async fn look_up(
    context: &Context,
    site: &str,
    machine: &MachineId,
) -> Result<Vec<Instance>, Fault> {
    let (site, provider) = context.provider(site)?;
    provider.look_up(&site, machine).await
}

pub async fn take_over(
    context: &Context,
    site: &str,
    provider_id: &str,
    owner: &OwnerTags,
) -> Result<(), Fault> {
    let (site, provider) = context.provider(site)?;
    provider.take_over(&site, provider_id, owner, Trial::No).await.map(drop)
}
