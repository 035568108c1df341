//! How long one request may take.

use std::time::Duration;

use stockman_api::Fault;

/// A request to a cluster or the store would otherwise hold its subject for minutes.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn limited<T>(request: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    answer.map_err(|_| Fault::transient("the request timed out"))?
}
