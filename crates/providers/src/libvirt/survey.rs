//! Which machines the hosts have, by their domains and the Site's claims.

use futures::future::join_all;
use stockman_api::{Instance, MachineId};
use tokio::time::timeout;

use super::{
    calls::Domain,
    domain::record_in,
    record::{Record, uuid_of},
    rpc::Connection,
    session::{Host, Libvirt, SURVEY_TIMEOUT, silent},
};
use crate::{Result, cloud::tags};

/// One Machine's, on the host that has it.
pub struct Located<'h> {
    pub host: &'h Host,
    pub connection: Connection,
    pub record: Record,
    pub domain: Option<Domain>,
}

/// Each of the host's domains, with its XML.
pub async fn domains(connection: &mut Connection) -> Result<Vec<(Domain, String)>> {
    let mut all = Vec::new();
    for domain in connection.domains().await? {
        all.extend(connection.describe(&domain).await?.map(|xml| (domain, xml)));
    }
    Ok(all)
}

impl Libvirt {
    /// A machine whose domain is lost, and whose disk is not, counts as stopped. Starting it then
    /// defines it again, so a host that has forgotten its domains costs no data.
    pub(super) async fn without_domain(
        &self,
        connection: &mut Connection,
        claim: &Record,
    ) -> Result<Option<Instance>> {
        let Some(instance) = claim.instance(&self.tagger, false) else { return Ok(None) };
        let has_disk = !claim.is_finished() || claim.volumes(connection).await?.disk.is_some();
        Ok(Some(if has_disk { instance } else { tags::leaked_resources(instance.owner) }))
    }

    /// Fails only if no host answers. What a host that is away holds is left out.
    pub(super) async fn instances(&self) -> Result<Vec<Instance>> {
        // They are read first, so that a claim with no domain is never one whose machine was made since.
        let claims = self.claims().await?;
        let surveys = join_all(self.hosts.values().map(|host| async move {
            let survey = async {
                let mut connection = host.connect().await?;
                Ok((domains(&mut connection).await?, connection))
            };
            let surveyed = timeout(SURVEY_TIMEOUT, survey).await.unwrap_or_else(|_| Err(silent()));
            (host, surveyed.map_err(|fault| host.blame(fault)))
        }));
        let (mut instances, mut answered, mut first_fault) = (Vec::new(), Vec::new(), None);
        for (host, surveyed) in surveys.await {
            match surveyed {
                Err(fault) => drop(first_fault.get_or_insert(fault)),
                Ok((domains, connection)) => {
                    let instance = |(domain, xml): &(Domain, String)| {
                        record_in(xml)?.instance(&self.tagger, domain.runs())
                    };
                    instances.extend(domains.iter().filter_map(instance));
                    answered.push((host, connection));
                }
            }
        }
        let are_all_in_sight = first_fault.is_none();
        if let Some(fault) = first_fault.filter(|_| answered.is_empty()) {
            return Err(fault);
        }
        for (host, connection) in &mut answered {
            for claim in claims.iter().filter(|claim| claim.layout.zone == host.zone) {
                let has_domain =
                    instances.iter().any(|listed| listed.owner.machine.uid.as_str() == claim.uid());
                // Somebody may have moved a finished one to the host that is away.
                if !has_domain && (are_all_in_sight || !claim.is_finished()) {
                    instances
                        .extend(self.without_domain(connection, claim).await.unwrap_or_default());
                }
            }
        }
        *self.last_listed.lock() = instances.iter().map(|instance| instance.address).collect();
        Ok(instances)
    }

    /// Returns `None` only if the Machine has no claim, and every host says that it has no domain.
    pub(super) async fn locate(&self, machine: &MachineId) -> Result<Option<Located<'_>>> {
        let uuid = uuid_of(machine)?;
        let claim =
            self.claims().await?.into_iter().find(|claim| claim.uid() == machine.uid.as_str());
        let own_host = claim.as_ref().map(|claim| self.host(&claim.layout.zone)).transpose()?;
        let others =
            self.hosts.values().filter(|host| own_host.is_none_or(|own| own.zone != host.zone));
        let (mut without_domain, mut doubt) = (None, None);
        for host in own_host.into_iter().chain(others) {
            let asked = async {
                let mut connection = host.connect().await?;
                let domain = connection.domain(&uuid).await?;
                let mut record = None;
                if let Some(domain) = &domain {
                    record = connection.describe(domain).await?.as_deref().and_then(record_in);
                }
                Ok((connection, domain, record))
            };
            let (connection, domain, record) = match asked.await {
                Ok(answer) => answer,
                Err(fault) => {
                    doubt.get_or_insert(host.blame(fault));
                    continue;
                }
            };
            let Some(record) = record.or(claim.clone()) else { continue };
            // One that has never booted cannot have been moved.
            let is_settled = domain.is_some() || !record.is_finished() && doubt.is_none();
            let located = Located { host, connection, record, domain };
            if is_settled {
                return Ok(Some(located));
            }
            without_domain.get_or_insert(located);
        }
        doubt.map_or(Ok(without_domain), Err)
    }
}
