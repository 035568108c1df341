//! Lets `aws-config` send its requests through reqwest, so that the binary has one HTTP client.

use aws_config::{Region, provider_config::ProviderConfig};
use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
        orchestrator::{HttpRequest, HttpResponse},
        result::ConnectorError,
    },
};
use aws_smithy_types::body::SdkBody;
use stockman_api::Access;
use url::Url;

use super::api::Service;

/// The region is given, because looking for one would ask the instance metadata service.
pub fn config(client: &reqwest::Client, access: &Access) -> ProviderConfig {
    let connector = Connector { client: client.clone(), endpoint: Service::Sts.endpoint(access) };
    let connector = SharedHttpConnector::new(connector);
    ProviderConfig::without_region()
        .with_region(access.region.clone().map(Region::new))
        .with_http_client(http_client_fn(move |_, _| connector.clone()))
}

#[derive(Clone, Debug)]
struct Connector {
    client: reqwest::Client,
    /// The Site's URL for STS. `aws-config` takes an endpoint only from the environment or from a
    /// file, so its requests are redirected here.
    endpoint: Option<String>,
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let url = Url::parse(request.uri())?;
        let is_for_sts = url.domain().is_some_and(|domain| domain.starts_with("sts."));
        let endpoint = self.endpoint.as_deref().filter(|_| is_for_sts);
        let mut outgoing =
            self.client.request(request.method().parse()?, endpoint.unwrap_or(url.as_str()));
        // A signature covers the host that the request was written for.
        if endpoint.is_some() && request.headers().contains_key("authorization") {
            outgoing = outgoing.header("host", url.authority());
        }
        for (name, value) in request.headers() {
            outgoing = outgoing.header(name, value);
        }
        let body = request.body().bytes().ok_or("a request for credentials has a streamed body")?;
        let reply = outgoing.body(body.to_vec()).send().await?;
        let status = reply.status().into();
        let headers = reply.headers().clone().try_into()?;
        let mut response = HttpResponse::new(status, SdkBody::from(reply.bytes().await?));
        *response.headers_mut() = headers;
        Ok(response)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sending = self.clone().send(request);
        HttpConnectorFuture::new(async { sending.await.map_err(ConnectorError::io) })
    }
}
