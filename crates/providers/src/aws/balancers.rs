//! Registers an instance with the load balancers that its providerSpec names.

use stockman_api::Fault;

use super::spec::Spec;
use super::{
    api::{Api, Service},
    messages::{LoadBalancers, TargetGroups, Wrapped},
    parameters::Parameters,
};
use crate::Result;

/// Something that an instance can be registered with.
pub enum Target {
    Classic { name: String },
    Group { arn: String },
}

/// Fails if a balancer does not exist, so it comes before anything is launched.
pub async fn targets(api: &Api, spec: &Spec) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for balancer in &spec.load_balancers {
        if balancer.r#type == "classic" {
            let by_name = Parameters::of("LoadBalancerNames.member.1", &balancer.name);
            api.act(Service::ClassicBalancers, "DescribeLoadBalancers", by_name).await?;
            targets.push(Target::Classic { name: balancer.name.clone() });
        } else {
            targets.extend(target_groups(api, &balancer.name).await?);
        }
    }
    Ok(targets)
}

async fn target_groups(api: &Api, name: &str) -> Result<Vec<Target>> {
    let by_name = Parameters::of("Names.member.1", name);
    let found: Wrapped<LoadBalancers> =
        api.call(Service::Balancers, "DescribeLoadBalancers", by_name).await?;
    // Without an ARN, the next call would list the target groups of every balancer in the account.
    let Some(balancer) = found.result.load_balancers.items.first() else {
        return Err(Fault::invalid(format!("the cloud has no load balancer {name:?}")));
    };
    let by_arn = Parameters::of("LoadBalancerArn", &balancer.load_balancer_arn);
    let groups: Wrapped<TargetGroups> =
        api.call(Service::Balancers, "DescribeTargetGroups", by_arn).await?;
    let mut targets = Vec::new();
    for group in groups.result.target_groups.items {
        // AWS drops an instance from these as it ends. An address would stay, and lead to its next holder.
        if group.target_type != "instance" {
            let message = format!("load balancer {name} needs target groups of type instance");
            return Err(Fault::invalid(message));
        }
        targets.push(Target::Group { arn: group.target_group_arn });
    }
    Ok(targets)
}

pub async fn register(api: &Api, target: &Target, id: &str) -> Result<()> {
    match target {
        Target::Group { arn } => {
            let parameters = Parameters::of("TargetGroupArn", arn).with("Targets.member.1.Id", id);
            api.act(Service::Balancers, "RegisterTargets", parameters).await
        }
        Target::Classic { name } => {
            let parameters =
                Parameters::of("LoadBalancerName", name).with("Instances.member.1.InstanceId", id);
            api.act(Service::ClassicBalancers, "RegisterInstancesWithLoadBalancer", parameters)
                .await
        }
    }
}
