//! The HTTP client under `object_store`.
//!
//! `object_store` would follow redirects, copy whole answers into its errors, take any XML for an
//! empty listing, and fail a listing over one object with an odd name. This layer prevents each.

use std::time::Duration;

use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    },
    path::Path,
};
use reqwest::{Certificate, redirect};

use crate::error::S3Refusal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// With `ca`, a bundle in PEM, the client trusts no other authority.
pub fn client(ca: Option<&str>) -> reqwest::Result<HttpClient> {
    let mut builder = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    if let Some(ca) = ca {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes())?);
    }
    Ok(HttpClient::new(builder.build()?))
}

#[derive(Clone, Debug)]
pub struct Transport(pub HttpClient);

#[derive(Debug, thiserror::Error)]
#[error("it has no ListBucketResult")]
pub struct NoListing;

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type="));
        let response = self.0.execute(request).await?;
        let status = response.status();
        if status.is_success() && !is_listing {
            return Ok(response);
        }
        let body = response.into_body().bytes().await?;
        let body = String::from_utf8_lossy(&body);
        if !status.is_success() {
            let refusal = S3Refusal { status, code: element(&body, "Code").map(str::to_owned) };
            // `object_store` repeats a request after the first kind, and not after the second.
            let kind =
                if refusal.is_retryable() { HttpErrorKind::Request } else { HttpErrorKind::Decode };
            return Err(HttpError::new(kind, refusal));
        }
        if !body.contains("ListBucketResult") {
            return Err(HttpError::new(HttpErrorKind::Decode, NoListing));
        }
        Ok(HttpResponse::new(without_foreign_objects(&body).into()))
    }
}

/// The text of the first XML element with that name.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    rest.split('<').next()
}

/// The bucket may be shared, and a key such as `logs//1` must not hide the backups beside it.
fn without_foreign_objects(listing: &str) -> String {
    let could_be_backup =
        |key: &str| (key.ends_with(".age") || key.contains("/data/")) && Path::parse(key).is_ok();
    let mut kept = String::new();
    for piece in listing.split_inclusive("</Contents>") {
        match piece.split_once("<Contents>") {
            Some((before, object)) if !element(object, "Key").is_some_and(could_be_backup) => {
                kept += before;
            }
            _ => kept += piece,
        }
    }
    kept
}
