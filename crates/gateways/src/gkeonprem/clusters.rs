//! The methods of clusters.

use kube::ResourceExt;

use stockman_api::{Cluster, Version, validation};

use super::{
    admin::AdminCluster,
    api_server_args::{self, ARGUMENTS},
    effects::{self, Edit},
    flavour::{Flavour, spell},
    load_balancers::{self, INGRESS, POOLS},
    message_name::ResourceKind,
    messages::{Action, Kubeconfig, Page, Resource, VersionConfig, VersionInfo},
    node_settings::{self, MOST_PODS, PROXY},
    operation::Operation,
    output,
    request::{Body, Request, missing, taken},
    security,
    translate::{self, AUTO_REPAIR},
};
use crate::{
    failure::{Cause, Result},
    gateway::Gateway,
    model::{Address, Offer, Stored, Write},
};

const KIND: &str = ResourceKind::Cluster.name();

pub async fn find(request: &Request, name: &str) -> Result<(Address, Cluster)> {
    let address = request.address(name)?;
    let found = request.call.gateway.cluster(&address).await?;
    let cluster = found.ok_or_else(|| missing(&request.flavour.cluster_name(&address)))?;
    Ok((address, cluster))
}

fn to_wire(
    request: &Request,
    address: &Address,
    cluster: &Cluster,
    admins: &[AdminCluster],
) -> Resource {
    let flavour = request.flavour;
    let shown = flavour.cluster_to_wire(cluster, &request.call.offer);
    let mut resource = output::complete(shown, &flavour.cluster_name(address), cluster);
    resource.local_name = Some(cluster.name_any());
    resource.endpoint = output::endpoint(cluster);
    if let Some(foundation) = cluster.foundation() {
        resource.status.get_or_insert_default().version = Some(spell(foundation.version));
    }
    if let Some(membership) = resource.settings["adminClusterMembership"].as_str() {
        let admin = admins.iter().find(|admin| admin.manages(address, membership));
        resource.admin_cluster_name = admin.map(|admin| admin.name(flavour));
    }
    let without_effect = security::without_effect(&resource.settings);
    if !without_effect.is_empty() {
        let message = format!("these have no effect; remove them: {}", without_effect.join(", "));
        output::add_notice(&mut resource, "SecuritySettingsApplied", "Unsupported", message);
    }
    if let Some(message) =
        effects::dormant(cluster, &resource.settings, &[POOLS, ARGUMENTS, MOST_PODS, PROXY])
    {
        output::add_notice(&mut resource, "SettingsApplied", "Dormant", message);
    }
    if let Some(message) = load_balancers::notice(cluster, &resource.settings, &request.call.offer)
    {
        output::add_notice(
            &mut resource,
            "AddressPoolsApplied",
            "OtherNetwork",
            message.to_owned(),
        );
    }
    resource
}

/// A stored cluster may show `adminUsers` that are in no spec, and so are bound to nothing.
pub async fn bind_kept_admin_users(gateway: &Gateway) {
    let snapshot = gateway.view.snapshot();
    for cluster in snapshot.scopes.values().filter_map(|scope| scope.cluster()) {
        // One that cannot be written must not hold up the others, and the next round tries again.
        bind_admin_users_of(gateway, cluster).await.ok();
    }
}

async fn bind_admin_users_of(gateway: &Gateway, seen: &Cluster) -> Result<()> {
    let Some(address) = Address::of(seen) else { return Ok(()) };
    let flavour = Flavour::ALL.into_iter().find(|flavour| flavour.origin == address.origin);
    let Some(flavour) = flavour.filter(|flavour| flavour.with_kept_admin_users(seen).is_some())
    else {
        return Ok(());
    };
    let _turn = gateway.turn(&address.tenant).await?;
    if let Some(stored) = gateway.cluster(&address).await?
        && let Some(moved) = flavour.with_kept_admin_users(&stored)
    {
        gateway.save(&stored, Some(&stored), moved, Write::IfChanged).await?;
    }
    Ok(())
}

pub async fn list(request: &Request) -> Result<Page<Resource>> {
    let (gateway, tenant) = (&request.call.gateway, request.call.tenant());
    let (mut own, admins) = (gateway.clusters(tenant).await?, gateway.records(tenant).await?);
    own.retain(|(address, _)| {
        address.origin == request.flavour.origin && request.covers(&address.site)
    });
    let views = own.iter().map(|(address, cluster)| to_wire(request, address, cluster, &admins));
    request.page(&request.collection(KIND), views.collect())
}

pub async fn get(request: &Request, name: &str) -> Result<Resource> {
    let (address, cluster) = find(request, name).await?;
    Ok(to_wire(request, &address, &cluster, &request.call.gateway.records(&address.tenant).await?))
}

/// Stockman's own method, in place of Google's Connect gateway.
pub async fn kubeconfig(request: &Request, name: &str) -> Result<Kubeconfig> {
    let made = request.call.kubeconfig(&find(request, name).await?.1).await?;
    let made =
        made.ok_or(Cause::WrongState.with("the cluster's API server has not answered yet"))?;
    Ok(Kubeconfig { kubeconfig: made })
}

/// gcloud asks this of us-west1 before every list, so it answers in any location.
pub async fn versions(request: &Request) -> Result<VersionConfig> {
    let (call, mut releases) = (&request.call, request.call.offer.releases.clone());
    if let Some(name) = request.query.text("upgradeConfig.clusterName") {
        let own = call.gateway.clusters(call.tenant()).await?;
        let found = own.iter().find(|(address, _)| {
            address.origin == request.flavour.origin
                && request.flavour.cluster_name(address) == name
        });
        let (_, cluster) = found.ok_or_else(|| missing(name))?;
        let running = translate::target(cluster, &call.offer);
        releases.retain(|to| {
            Some(*to) > running
                && validation::upgrade(cluster, *to, &request.call.offer.releases).is_ok()
        });
    }
    releases.sort();
    let info = |version: &Version| VersionInfo {
        version: spell(*version),
        has_dependencies: false,
        is_installed: request.flavour.is_vmware().then_some(true),
    };
    Ok(VersionConfig { versions: releases.iter().rev().map(info).collect() })
}

pub async fn create(request: &Request) -> Result<Operation> {
    let body = request.body(&request.message(KIND))?;
    let address = request.address(&request.new_id(KIND, &body)?)?;
    match request.call.gateway.cluster(&address).await? {
        Some(_) => Err(taken(&request.flavour.cluster_name(&address))),
        None => write(request, &address, None, body).await,
    }
}

pub async fn update(request: &Request, name: &str) -> Result<Operation> {
    let (body, address) = (request.body(&request.message(KIND))?, request.address(name)?);
    let stored = request.call.gateway.cluster(&address).await?;
    if stored.is_none() {
        if !request.allow_missing {
            return Err(missing(&request.flavour.cluster_name(&address)));
        }
        validation::dns_label("name", name, 63)?;
    }
    write(request, &address, stored.as_ref(), body).await
}

async fn write(
    request: &Request,
    address: &Address,
    stored: Option<&Cluster>,
    body: Body,
) -> Result<Operation> {
    let (call, flavour, name) =
        (&request.call, request.flavour, request.flavour.cluster_name(address));
    let shown = stored.map(|own| (flavour.cluster_to_wire(own, &call.offer), output::etag_of(own)));
    let (edit, write) = request.edit(KIND, &name, body, shown)?;
    let cluster = stored.cloned().unwrap_or_else(|| address.new_cluster());
    let mut cluster = flavour.cluster_from_wire(cluster, edit.after.clone(), &call.offer)?;
    carry_out(&mut cluster, &edit, &call.offer)?;
    // Should a write fail half way, no pool may go on repairing while its cluster says it does not.
    let are_pools_first =
        stored.is_some() && edit.writes(AUTO_REPAIR) && !translate::repairs(&cluster);
    if are_pools_first {
        call.save_cluster(stored, cluster.clone(), Write::Never).await?;
        hand_down(request, &cluster, &edit, write).await?;
    }
    let saved = call.save_cluster(stored, cluster, write).await?;
    if stored.is_some() && !are_pools_first {
        hand_down(request, &saved, &edit, write).await?;
    }
    let action = match stored {
        None => Action::Create,
        Some(stored) if stored.spec.version != saved.spec.version => Action::Upgrade,
        Some(_) => Action::Update,
    };
    let has_work = stored.is_none_or(|stored| !stored.has_spec_of(&saved));
    Operation::new(request, ResourceKind::Cluster, name, action)
        .awaiting(has_work.then_some(&saved))
        .begin(request)
        .await
}

fn carry_out(cluster: &mut Cluster, edit: &Edit, offer: &Offer) -> Result<()> {
    let wanted = &edit.after;
    let pools = |cluster: &mut Cluster| load_balancers::apply(cluster, wanted, offer);
    edit.carry_out(cluster, POOLS, pools)?;
    if edit.writes(INGRESS) && effects::is_in_effect(cluster, POOLS) {
        pools(cluster)?;
    }
    edit.carry_out(cluster, ARGUMENTS, |cluster| api_server_args::apply(cluster, edit))?;
    edit.carry_out(cluster, MOST_PODS, |cluster| {
        node_settings::check_most_pods(cluster, wanted, offer)
    })?;
    edit.carry_out(cluster, PROXY, |_| node_settings::check_proxy(wanted))
}

/// Gives each pool the cluster's settings that the request writes, changed or not, so that a retry
/// finishes what a failed request began.
async fn hand_down(request: &Request, cluster: &Cluster, edit: &Edit, write: Write) -> Result<()> {
    if write == Write::Never
        || ![AUTO_REPAIR, MOST_PODS, PROXY].iter().any(|path| edit.writes(path))
    {
        return Ok(());
    }
    let gateway = &request.call.gateway;
    for pool in gateway.pools(cluster).await?.iter().filter(|pool| !pool.is_deleting()) {
        let mut changed = pool.clone();
        if edit.writes(AUTO_REPAIR) {
            changed.spec.repair.enabled = translate::repairs(cluster);
        }
        node_settings::inherit(&mut changed, cluster, edit)?;
        gateway.save(cluster, Some(pool), changed, Write::IfChanged).await?;
    }
    Ok(())
}

pub async fn delete(request: &Request, name: &str) -> Result<Operation> {
    let (gateway, address) = (&request.call.gateway, request.address(name)?);
    let (stored, name) = (gateway.cluster(&address).await?, request.flavour.cluster_name(&address));
    let force = request.query.flag("force")?;
    match &stored {
        None if request.allow_missing => {}
        None => return Err(missing(&name)),
        Some(cluster) => {
            request.check(request.query.text("etag"), Some(&output::etag_of(cluster)))?;
            // A pool that is still draining counts, since deleting its cluster would cut that short.
            if !force && !cluster.is_deleting() && !gateway.pools(cluster).await?.is_empty() {
                return Err(
                    Cause::WrongState.with("it has node pools; delete them first, or set force")
                );
            }
            crate::model::ensure_unprotected(cluster)?;
            if !request.validate_only {
                gateway.delete(cluster, cluster).await?;
            }
        }
    }
    Operation::new(request, ResourceKind::Cluster, name, Action::Delete)
        .awaiting(stored.as_ref())
        .begin(request)
        .await
}
