//! What a project's quotas leave, for `site check`.

use serde::Deserialize;
use stockman_api::{Fault, FaultKind};

use super::{api::Api, replies::Service};
use crate::Result;

#[derive(Default, Deserialize)]
#[serde(default)]
struct NovaReply {
    limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    absolute: Absolute,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Absolute {
    max_total_instances: Option<i64>,
    total_instances_used: Option<i64>,
    max_total_cores: Option<i64>,
    total_cores_used: Option<i64>,
    #[serde(rename = "maxTotalRAMSize")]
    max_total_ram: Option<i64>,
    #[serde(rename = "totalRAMUsed")]
    total_ram_used: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NeutronReply {
    quota: NeutronQuotas,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NeutronQuotas {
    port: Usage,
}

#[derive(Default, Deserialize)]
struct Usage {
    limit: Option<i64>,
    used: Option<i64>,
}

pub async fn headroom(api: &Api) -> Result<String> {
    let nova: NovaReply = api.get(Service::Nova, "limits").await?.unwrap_or_default();
    let nova = nova.limits.absolute;
    let path = format!("quotas/{}/details", api.login().project);
    let neutron: NeutronReply = api.get(Service::Neutron, &path).await?.unwrap_or_default();
    let quotas = [
        ("servers", nova.max_total_instances, nova.total_instances_used),
        ("cores", nova.max_total_cores, nova.total_cores_used),
        ("MiB of memory", nova.max_total_ram, nova.total_ram_used),
        ("ports", neutron.quota.port.limit, neutron.quota.port.used),
    ];
    let mut left = Vec::new();
    for (what, limit, used) in quotas {
        // A negative limit means that there is none.
        let (Some(limit @ 0..), Some(used)) = (limit, used) else { continue };
        if used >= limit {
            let message = format!("all {limit} {what} are in use; raise the project's quota");
            return Err(Fault::new(FaultKind::Quota, message));
        }
        left.push(format!("{} {what}", limit.saturating_sub(used)));
    }
    Ok(if left.is_empty() {
        "no limit".to_owned()
    } else {
        format!("room for {}", left.join(", "))
    })
}
