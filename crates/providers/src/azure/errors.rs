//! What each of Resource Manager's errors means for a retry.

use serde::Deserialize;
use stockman_api::{Fault, FaultKind};

use super::replies::{self, ApiError};
use crate::cloud::http::{Reply, quote};

/// A fault with Azure's code for it. The code is empty if the fault is not Azure's answer.
#[derive(Debug)]
pub struct Refusal {
    pub code: String,
    pub fault: Fault,
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self { code: String::new(), fault }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        refusal.fault
    }
}

/// These concern the whole Site, so they must not fail a Machine.
const SITE_FAULTS: &[&str] = &[
    "DisallowedProvider",
    "InvalidApiVersionParameter",
    "InvalidSubscriptionId",
    "MissingSubscriptionRegistration",
    "NoRegisteredProviderFound",
    "ReadOnlyDisabledSubscription",
    "ResourceGroupBeingDeleted",
    "ResourceGroupNotFound",
    "ScopeLocked",
    "SubscriptionNotFound",
];

/// Azure gives these the status 400, though waiting helps.
const PASSING: &[&str] = &[
    "AnotherOperationInProgress",
    "NicReservedForAnotherVm",
    "PublicIPAddressCannotBeDeleted",
    "ReferencedResourceNotProvisioned",
    "RetryableError",
];

/// These are the request's fault, whatever their status. An operation that fails has none.
const MISTAKES: &[&str] = &[
    "BadRequest",
    "ImageNotFound",
    "InvalidParameter",
    "OSProvisioningClientError",
    "OSProvisioningTimedOut",
    "OperationNotAllowed",
    "PropertyChangeNotAllowed",
    "VMMarketplaceInvalidInput",
];

impl ApiError {
    fn kind(&self, status: Option<u16>) -> FaultKind {
        let code = self.code.as_str();
        let tells_of_quota =
            code == "OperationNotAllowed" && self.message.to_lowercase().contains("quota");
        if tells_of_quota || code.contains("Quota") || code.ends_with("LimitReached") {
            FaultKind::Quota
        } else if code.ends_with("AllocationFailed")
            || code.starts_with("Overconstrained")
            || code == "SkuNotAvailable"
            || self.message.contains("is lower than the current spot price")
        {
            FaultKind::ZoneFull
        } else if code == "SubnetIsFull" {
            FaultKind::NoCapacity
        } else if matches!(status, Some(401 | 403))
            || SITE_FAULTS.contains(&code)
            || code.starts_with("KeyVault")
        {
            FaultKind::Denied
        } else if PASSING.contains(&code) || code.contains("InUse") {
            FaultKind::Transient
        } else if MISTAKES.contains(&code) || matches!(status, Some(400 | 404)) {
            FaultKind::Invalid
        } else {
            FaultKind::Transient
        }
    }

    /// `status` is `None` for the error with which an operation ended.
    pub fn refusal(self, status: Option<u16>) -> Refusal {
        let kind = self.kind(status);
        let detail = self.details.first().map_or("", |detail| detail.message.as_str());
        let words = quote(&without_scopes(&format!("{}: {} {detail}", self.code, self.message)));
        Refusal { fault: Fault::new(kind, format!("Azure says {words}")), code: self.code }
    }
}

/// Resource IDs would fill a condition before Azure's message came to the point.
fn without_scopes(message: &str) -> String {
    let shorten = |word: &str| match (word.find("/subscriptions/"), word.rsplit_once("/providers/"))
    {
        (Some(start), Some((scope, resource))) if start < scope.len() => {
            format!("{}{resource}", &word[..start])
        }
        _ => word.to_owned(),
    };
    message.split_whitespace().map(shorten).collect::<Vec<_>>().join(" ")
}

impl Refusal {
    pub fn of(reply: &Reply) -> Self {
        #[derive(Deserialize)]
        struct Envelope {
            error: ApiError,
        }
        match replies::read::<Envelope>(&reply.body) {
            Ok(Envelope { error }) if !error.code.is_empty() => {
                error.refusal(Some(reply.status.as_u16()))
            }
            // It may be a proxy's, which knows nothing of the resource.
            _ => Fault::transient(format!("Azure's endpoint answers {}", reply.status)).into(),
        }
    }

    /// A missing subscription or resource group has other codes, and so has a lack of rights.
    pub fn is_absence(&self) -> bool {
        ["ResourceNotFound", "NotFound", "ParentResourceNotFound"].contains(&self.code.as_str())
    }
}
