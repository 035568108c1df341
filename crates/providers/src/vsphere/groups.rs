//! A cluster's groups of virtual machines, by which DRS keeps them on certain hosts.

use stockman_api::{Fault, validation::suggest};

use super::{
    session::VSphere,
    soap::{Managed, SCHEMA_TYPE},
};
use crate::{
    Result,
    cloud::xml::{Paths, leaf},
};

pub struct Group {
    cluster: Managed,
    name: String,
}

impl VSphere {
    /// The group of that name in the resource pool's cluster.
    pub(super) async fn group(&self, pool: &Managed, name: &str) -> Result<Group> {
        let cluster = self.soap.read(pool, &["owner"]).await?.managed("owner");
        let cluster = cluster.ok_or(Fault::transient("the resource pool has no cluster"))?;
        let group = Group { cluster, name: name.to_owned() };
        self.members(&group).await.map(|_| group)
    }

    async fn members(&self, group: &Group) -> Result<Vec<Managed>> {
        let cluster = self.soap.read(&group.cluster, &["configurationEx"]).await?;
        let mut groups = cluster.all("configurationEx", "group");
        groups.retain(|one| {
            one.attributes.get(SCHEMA_TYPE).is_some_and(|kind| kind == "ClusterVmGroup")
        });
        let Some(found) = groups.iter().find(|one| one.text("name") == group.name) else {
            let fix = suggest(&group.name, groups.iter().map(|one| one.text("name")));
            return Err(Fault::invalid(format!(
                "the resource pool's cluster has no VM group {:?}; {fix}",
                group.name
            )));
        };
        Ok(found.all("vm").into_iter().filter_map(Managed::of).collect())
    }

    pub(super) async fn join(&self, group: &Group, machine: &Managed) -> Result<()> {
        // An edit replaces the whole list, so two at once would lose a member.
        let _one_at_a_time = self.grouping.lock().await;
        let members = self.members(group).await?;
        if members.contains(machine) {
            return Ok(());
        }
        let members: String =
            members.iter().chain([machine]).map(|member| member.named("vm")).collect();
        let info = format!(
            r#"<info xsi:type="ClusterVmGroup">{}{members}</info>"#,
            leaf("name", &group.name)
        );
        let change = format!(
            r#"<spec xsi:type="ClusterConfigSpecEx"><groupSpec><operation>edit</operation>{info}</groupSpec></spec><modify>true</modify>"#
        );
        self.soap.run("ReconfigureComputeResource", &group.cluster, &change).await
    }
}
