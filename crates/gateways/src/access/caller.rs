//! A caller whose token has been checked.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Digest, Grant, Tenant, TenantRole};

use crate::failure::{Cause, Result};

/// Who may sign in at an address.
#[derive(Clone, Copy, PartialEq)]
pub enum Guests {
    Tenants,
    TenantsAndOperators,
}

/// Whom a caller acts for.
#[derive(Clone)]
pub enum Principal {
    /// Sees the whole fleet, and only in the console.
    Operator,
    Tenant(Box<Tenant>),
}

/// A principal by name. Each has one rate limit and one write lock.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    Operator,
    Tenant(String),
}

#[derive(Clone)]
pub struct Caller {
    pub principal: Principal,
    pub subject: String,
    /// The id of a token that this manager issued.
    pub token: Option<String>,
    /// When that token expires.
    pub(super) expires: Option<Timestamp>,
    /// With OpenID Connect: the Tenant's members that the caller is among.
    pub(super) memberships: BTreeSet<Digest>,
    pub(super) grants: Vec<Grant>,
}

impl Caller {
    /// Returns `None` for the operator.
    pub fn tenant(&self) -> Option<&Tenant> {
        match &self.principal {
            Principal::Operator => None,
            Principal::Tenant(tenant) => Some(tenant),
        }
    }

    pub fn account(&self) -> Account {
        match &self.principal {
            Principal::Operator => Account::Operator,
            Principal::Tenant(tenant) => Account::Tenant(tenant.name_any()),
        }
    }

    pub fn is_operator(&self) -> bool {
        matches!(self.principal, Principal::Operator)
    }

    /// With no workspace, the role has to hold in all of the tenant.
    pub fn may(&self, role: TenantRole, workspace: Option<&str>) -> bool {
        let reaches = |grant: &Grant| {
            grant.workspaces.is_empty()
                || grant.workspaces.iter().any(|name| Some(name.as_str()) == workspace)
        };
        self.grants.iter().any(|grant| grant.role >= role && reaches(grant))
    }

    pub fn require(&self, role: TenantRole, workspace: Option<&str>) -> Result<()> {
        if self.may(role, workspace) {
            return Ok(());
        }
        let place = workspace.map_or("the whole tenant".to_owned(), |w| format!("workspace {w:?}"));
        Err(Cause::Forbidden.with(format!("this needs the role {} in {place}", role.names()[0])))
    }
}
