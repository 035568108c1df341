//! Signs a cluster's approved CertificateSigningRequests, since only the manager has its CA's key.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, api::PostParams};
use serde_json::json;
use stockman_api::{Fault, text};
use stockman_pki::{Order, Signer};
use stockman_store::request_fault;

use crate::{context::Context, observe::contents::awaits_signing};

pub async fn sign(context: &Context, namespace: &str, name: &str) -> Result<(), Fault> {
    let requests = Api::<CertificateSigningRequest>::all(context.cluster_client(namespace)?);
    // It is read afresh, since the watch may show an earlier request of that name.
    let stored = requests.get_opt(name).await.map_err(request_fault)?;
    if let Some(mut request) = stored.filter(|request| awaits_signing(&json!(request)))
        && let Some(signer) = Signer::named(&request.spec.signer_name)
    {
        let spec = &request.spec;
        let order = Order {
            signer,
            request: &spec.request.0,
            usages: spec.usages.as_deref().unwrap_or_default(),
            lifetime: spec
                .expiration_seconds
                .map(|seconds| Duration::from_secs(seconds.unsigned_abs().into())),
        };
        let signed = context.cluster_credentials(namespace)?.ca.sign_order(&order);
        let status = request.status.get_or_insert_default();
        match signed {
            Ok(certificate) => status.certificate = Some(ByteString(certificate.into_bytes())),
            Err(error) if error.is_retryable() => return Err(Fault::transient(error)),
            Err(error) => status.conditions.get_or_insert_default().push(failure(&error)),
        }
        requests
            .replace_status(name, &PostParams::default(), &request)
            .await
            .map_err(request_fault)?;
    }
    // The watch takes it off the list. This keeps the next pass from asking again before that.
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok(())
}

fn failure(error: &stockman_pki::Error) -> CertificateSigningRequestCondition {
    CertificateSigningRequestCondition {
        type_: "Failed".to_owned(),
        status: "True".to_owned(),
        reason: Some("SignerValidationFailure".to_owned()),
        message: Some(text::bounded(error.to_string())),
        last_update_time: Some(Time(Timestamp::now())),
        last_transition_time: None,
    }
}
