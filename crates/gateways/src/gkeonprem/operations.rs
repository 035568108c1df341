//! The methods of operations, and the removal of old ones.

use jiff::Timestamp;
use stockman_planner::garbage;

use super::{
    admin, clusters,
    message_name::{MessageName, ResourceKind},
    messages::{self, Action, OperationResult, Page},
    operation::Operation,
    pools,
    request::{Request, missing},
};
use crate::{failure::Result, gateway::Gateway};

/// An operation that has made or changed a resource answers with that resource as it is now.
pub async fn with_resource(
    request: &Request,
    operation: &Operation,
    waiting: &str,
) -> Result<messages::Operation> {
    let mut wire = operation.to_wire(waiting);
    if wire.metadata.action == Action::Delete {
        return Ok(wire);
    }
    let Some(response) = &mut wire.response else { return Ok(wire) };
    let MessageName { flavour, kind } = operation.message;
    let request = Request::new(request.call.clone(), flavour, &request.location)?;
    let resource = match operation.target.split('/').skip(5).collect::<Vec<_>>()[..] {
        [cluster, _, pool] => pools::get(&request, cluster, pool).await,
        [name] if kind == ResourceKind::AdminCluster => admin::get(&request, name).await,
        [name] => clusters::get(&request, name).await,
        _ => return Ok(wire),
    };
    if let Ok(resource) = resource {
        response.result = OperationResult::Resource(Box::new(resource));
    }
    Ok(wire)
}

pub async fn get(request: &Request, id: &str) -> Result<messages::Operation> {
    let gateway = &request.call.gateway;
    let (tenant, location) = (request.call.tenant(), &request.location);
    request.call.site_of_records("location", location)?;
    let name = format!("projects/{tenant}/locations/{location}/operations/{id}");
    let found = gateway.record::<Operation>(tenant, id).await?;
    let found = found.filter(|operation| operation.location == request.location);
    let mut operation = found.ok_or_else(|| missing(&name))?;
    let waiting = operation.follow(gateway).await?;
    with_resource(request, &operation, &waiting).await
}

/// Lists the oldest first. `resource` holds one resource's path below the location, or nothing.
pub async fn list(request: &Request, resource: &[String]) -> Result<Page<messages::Operation>> {
    let gateway = &request.call.gateway;
    let mut listed = Vec::new();
    for mut operation in gateway.records::<Operation>(request.call.tenant()).await? {
        let is_asked = resource.is_empty()
            || operation.target.split('/').skip(4).eq(resource.iter().map(String::as_str));
        if is_asked && request.covers(&operation.location) {
            let waiting = operation.follow(gateway).await?;
            listed.push(operation.to_wire(&waiting));
        }
    }
    request.page("operations", listed)
}

/// Ends the operations that nobody polls, and removes old ones of each tenant that has begun another.
pub async fn collect(gateway: &Gateway, now: Timestamp) -> Result<()> {
    for mut operation in gateway.unfinished::<Operation>().await? {
        // One whose resource cannot be read must not hold up the others.
        operation.follow(gateway).await.ok();
    }
    let tenants = std::mem::take(&mut *gateway.operated.lock());
    for tenant in tenants {
        if remove_expired(gateway, &tenant, now).await.is_err() {
            gateway.operated.lock().insert(tenant);
        }
    }
    Ok(())
}

async fn remove_expired(gateway: &Gateway, tenant: &str, now: Timestamp) -> Result<()> {
    let operations = gateway.records::<Operation>(tenant).await?;
    let ends: Vec<_> = operations.iter().map(Operation::ended).collect();
    for index in garbage::expired_operations(&ends, now) {
        gateway.delete_record(&operations[index]).await?;
    }
    Ok(())
}
