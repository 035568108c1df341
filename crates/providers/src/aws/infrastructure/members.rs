//! Which instances the load balancer sends its clients to.

use super::{
    load_balancer::Setting, messages::TargetDescription, parts::Parts, purpose::Purpose,
    settling::done_if,
};
use crate::{
    Result,
    aws::{
        api::Service,
        messages::{Ec2Instance, Reservation, Subnet},
        parameters::{Parameters, filter},
        session::id_in,
        spec::Filter,
    },
    cloud::wait,
};

impl Parts<'_> {
    /// Returns the subnets of the members that run.
    pub(super) async fn keep_members(
        &self,
        target_group: &str,
        setting: &Setting<'_>,
    ) -> Result<Vec<Subnet>> {
        let members = setting.wanted.members.iter();
        let wanted: Vec<String> =
            members.map(|member| id_in(&member.provider_id).to_owned()).collect();
        let by_arn = Parameters::of("TargetGroupArn", target_group);
        let mut targets: Vec<TargetDescription> =
            self.read("DescribeTargetHealth", by_arn.clone()).await?;
        targets.retain(|described| described.target_health.state != "draining");
        let registered: Vec<String> =
            targets.into_iter().map(|described| described.target.id).collect();

        let running = self.running(&wanted).await?;
        for instance in &running {
            if !setting.has_firewall {
                self.admit_balancer(instance, setting).await?;
            }
            if !registered.contains(&instance.instance_id) {
                let target = by_arn.clone().with("Targets.member.1.Id", &instance.instance_id);
                self.change("RegisterTargets", target).await?;
            }
        }
        for id in registered.iter().filter(|id| !wanted.contains(id)) {
            let target = by_arn.clone().with("Targets.member.1.Id", id);
            done_if(&["InvalidTarget"], self.change("DeregisterTargets", target).await)?;
        }
        Ok(running.iter().map(Ec2Instance::subnet).collect())
    }

    /// AWS takes minutes to register a member, and sends it nothing meanwhile. A rollout must not
    /// count on it before that.
    pub(super) async fn await_registration(&self, target_group: &str) -> Result<()> {
        wait(|| async {
            let by_arn = Parameters::of("TargetGroupArn", target_group);
            let targets: Vec<TargetDescription> = self.read("DescribeTargetHealth", by_arn).await?;
            let mut reasons = targets.iter().map(|described| &described.target_health.reason);
            Ok(reasons.all(|reason| reason != "Elb.RegistrationInProgress").then_some(()))
        })
        .await
    }

    /// AWS registers no other. One that was registered and has stopped stays so, for when it starts.
    async fn running(&self, ids: &[String]) -> Result<Vec<Ec2Instance>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let by_id = [Filter { values: ids.to_vec(), ..filter("instance-id", "") }];
        let found: Vec<Reservation> = self.api.describe("DescribeInstances", &by_id).await?;
        let instances = found.into_iter().flat_map(|reservation| reservation.instances_set.items);
        Ok(instances.filter(Ec2Instance::is_running).collect())
    }

    /// The user's own groups cannot know of the load balancer, and are not Stockman's to change. So
    /// the member joins one more, which admits nothing but the load balancer.
    async fn admit_balancer(&self, member: &Ec2Instance, setting: &Setting<'_>) -> Result<()> {
        let Some(group) = setting.groups.get(&Purpose::ControlPlane) else { return Ok(()) };
        let present = member.group_set.items.iter().map(|joined| &joined.group_id);
        // The call replaces them all. Each instance has a group, so a reply with none is not whole.
        if member.group_set.items.is_empty() || present.clone().any(|id| *id == group.group_id) {
            return Ok(());
        }
        let parameters = Parameters::of("InstanceId", &member.instance_id)
            .listing("GroupId", present.chain([&group.group_id]));
        self.api.act(Service::Ec2, "ModifyInstanceAttribute", parameters).await
    }
}
