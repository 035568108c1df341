//! Calls to a Site's provider.

use jiff::Timestamp;
use stockman_api::{
    Fault, Instance, MachineId, OwnerTags, ResolvedSpec,
    agent::{TOKEN_LIFETIME, UserData},
};
use stockman_planner::enrolment;
use stockman_providers::{Order, RunMode};

use crate::{context::Context, reconcile::Switch};

pub async fn create(
    context: &Context,
    machine: &MachineId,
    cluster: String,
    resolved_spec: ResolvedSpec,
) -> Result<(), Fault> {
    let site = context.site(&resolved_spec.site)?;
    context.ensure_callable_from(&site)?;
    let provider = context.provider(&resolved_spec.site).await?;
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
    provider.create(Order { owner, resolved_spec, user_data, endpoint }).await.map(drop)
}

pub async fn switch(
    context: &Context,
    site: &str,
    instance: &Instance,
    switch: Switch,
) -> Result<(), Fault> {
    let provider = context.provider(site).await?;
    match switch {
        Switch::Start => provider.start(instance).await,
        Switch::Reboot => provider.reboot(instance).await,
        Switch::Delete => provider.delete(instance).await,
        Switch::Release => provider.release(instance).await,
        Switch::Adopt => provider.retag(instance, context.identity.clone()).await,
    }
}

pub async fn look_up(
    context: &Context,
    site: &str,
    machine: &MachineId,
) -> Result<Vec<Instance>, Fault> {
    let provider = context.provider(site).await?;
    provider.look_up(machine).await
}

pub async fn take_over(
    context: &Context,
    site: &str,
    provider_id: &str,
    owner: &OwnerTags,
) -> Result<(), Fault> {
    let provider = context.provider(site).await?;
    provider.take_over(provider_id, owner, RunMode::Apply).await.map(drop)
}
