//! Every kubeconfig, token and sign-in in one shape, for the lists of who has access.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::{IssuedCredential, Opens, Tenant, tenants_holder};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub id: String,
    pub user: String,
    pub role: &'static str,
    pub opens: String,
    /// The token or the sign-in that it ends with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fetched_with: Option<String>,
    pub expires: Timestamp,
    /// The tenant that its holder acts for.
    #[serde(skip)]
    pub tenant: Option<String>,
    /// That of the cluster which it opens.
    #[serde(skip)]
    pub namespace: Option<String>,
}

impl Credential {
    /// Those that work, by their user.
    pub fn all<'a>(
        records: impl IntoIterator<Item = &'a IssuedCredential>,
        tenants: impl IntoIterator<Item = &'a Tenant>,
        now: Timestamp,
    ) -> Vec<Self> {
        let live = records.into_iter().filter(|own| own.metadata.deletion_timestamp.is_none());
        let mut all: Vec<Self> = live.map(Self::of_record).collect();
        for tenant in tenants {
            all.extend(tenant.tokens().iter().map(|token| Self {
                id: token.id.clone(),
                user: tenants_holder(&tenant.name_any(), &token.subject),
                role: token.grant.role.names()[0],
                opens: format!("tenant/{}", tenant.name_any()),
                fetched_with: None,
                expires: token.expires.0,
                tenant: Some(tenant.name_any()),
                namespace: None,
            }));
        }
        all.retain(|own| own.expires > now);
        all.sort_by(|one, other| (&one.user, one.expires).cmp(&(&other.user, other.expires)));
        all
    }

    fn of_record(record: &IssuedCredential) -> Self {
        let spec = &record.spec;
        let opens = match (spec.opens, &spec.cluster) {
            (_, Some(cluster)) => format!("{}/cluster/{}", cluster.namespace, cluster.name),
            (Opens::Console, None) => "console".to_owned(),
            (Opens::Store | Opens::Cluster, None) => "store".to_owned(),
        };
        let origin = spec.fetched_with.as_ref();
        Self {
            id: record.name_any(),
            user: record.holder(),
            role: spec.role.name(),
            opens,
            fetched_with: origin.map(|origin| origin.token.clone().unwrap_or("oidc".to_owned())),
            expires: spec.expires.0,
            tenant: origin.and_then(|origin| origin.tenant.clone()),
            namespace: spec.cluster.as_ref().map(|cluster| cluster.namespace.clone()),
        }
    }
}
