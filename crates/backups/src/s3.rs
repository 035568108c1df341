//! Objects in an S3 bucket. Credentials come from a Secret alone.

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Certificate, Client, RequestBuilder, Response, header::CONTENT_LENGTH};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle, actions::ListObjectsV2};
use stockman_api::S3Bucket;
use stockman_pki::Files;

const SIGNED_FOR: Duration = Duration::from_secs(15 * 60);
const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const TRANSFER_LIMIT: Duration = Duration::from_secs(60 * 60);

pub struct S3 {
    bucket: Bucket,
    credentials: Credentials,
    /// Empty, or ending in a slash.
    prefix: String,
    client: Client,
}

/// A request's URL holds its signature, so no error may show it.
fn hidden(error: reqwest::Error) -> anyhow::Error {
    anyhow!("the S3 server does not answer: {}", anyhow!(error.without_url()).root_cause())
}

async fn send(request: RequestBuilder, limit: Duration) -> Result<Response> {
    let response = request.timeout(limit).send().await.map_err(hidden)?;
    let status = response.status();
    if !status.is_success() {
        // The rest of the answer may repeat the request.
        let said = response.text().await.unwrap_or_default();
        let code = said.split("<Code>").nth(1).and_then(|rest| rest.split('<').next());
        bail!("the S3 server answered {status} {:.64}", code.unwrap_or_default());
    }
    Ok(response)
}

impl S3 {
    pub fn new(place: &S3Bucket, secret: &Files) -> Result<Self> {
        let part = |key: &str| {
            secret
                .get(key)
                .map(|text| text.trim())
                .with_context(|| format!("Secret {} has no key {key}; add it", place.secret))
        };
        let region = place.region.clone().unwrap_or("us-east-1".to_owned());
        let folders = place
            .prefix
            .iter()
            .flat_map(|prefix| prefix.split('/'))
            .filter(|part| !part.is_empty());
        let mut client = Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        if let Some(ca) = secret.get("ca.crt") {
            client = client.tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes())?);
        }
        Ok(Self {
            bucket: Bucket::new(
                place.endpoint.parse()?,
                UrlStyle::Path,
                place.bucket.clone(),
                region,
            )?,
            credentials: Credentials::new(part("accessKeyId")?, part("secretAccessKey")?),
            prefix: folders.map(|folder| format!("{folder}/")).collect(),
            client: client.build()?,
        })
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub async fn list(&self, start: &str) -> Result<Vec<String>> {
        let (mut names, mut token) = (Vec::new(), None::<String>);
        loop {
            let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
            action.with_prefix(self.key(start));
            token.take().into_iter().for_each(|token| action.with_continuation_token(token));
            let page = send(self.client.get(action.sign(SIGNED_FOR)), REQUEST_LIMIT).await?;
            let page = ListObjectsV2::parse_response(&page.text().await.map_err(hidden)?);
            let page = page.context("the answer is no S3 listing; check the endpoint")?;
            names.extend(
                page.contents
                    .iter()
                    .filter_map(|object| Some(object.key.strip_prefix(&self.prefix)?.to_owned())),
            );
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(names);
            }
        }
    }

    pub async fn put(&self, name: &str, file: &Path) -> Result<()> {
        let url = self.bucket.put_object(Some(&self.credentials), &self.key(name)).sign(SIGNED_FOR);
        let file = tokio::fs::File::open(file).await?;
        let request = self.client.put(url).header(CONTENT_LENGTH, file.metadata().await?.len());
        send(request.body(file), TRANSFER_LIMIT).await.map(drop)
    }

    pub async fn get(&self, name: &str, file: &mut (impl Write + Send)) -> Result<()> {
        let url = self.bucket.get_object(Some(&self.credentials), &self.key(name)).sign(SIGNED_FOR);
        let mut response = send(self.client.get(url), TRANSFER_LIMIT).await?;
        while let Some(chunk) = response.chunk().await.map_err(hidden)? {
            file.write_all(&chunk)?;
        }
        Ok(())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let url =
            self.bucket.delete_object(Some(&self.credentials), &self.key(name)).sign(SIGNED_FOR);
        send(self.client.delete(url), REQUEST_LIMIT).await.map(drop)
    }
}
