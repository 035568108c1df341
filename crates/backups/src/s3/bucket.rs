//! Lists, uploads, downloads and deletes the objects under one prefix of a bucket.

use std::{io::Write, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{
    MultipartUpload, ObjectStoreExt, RetryConfig, StaticCredentialProvider,
    aws::{AmazonS3, AmazonS3Builder, AwsCredential},
    client::{HttpClient, HttpError},
    list::{PaginatedListOptions, PaginatedListStore},
    path::Path,
};
use stockman_api::S3Bucket;
use stockman_pki::Files;
use tokio::{fs::File, io::AsyncReadExt};

use super::transport::{self, NoListing, Transport};
use crate::error::{Error, Result, S3Refusal, Source, causes};

const DEFAULT_REGION: &str = "us-east-1";
/// One part is in memory at a time. S3 takes 10,000 parts, so an object can have 78 GiB.
pub(super) const PART_BYTES: usize = 8 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// This covers sending one part, or the server's joining of all the parts.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// One lost request should not cost a long upload. Waiting out an outage is left to the caller.
const RETRIES: usize = 2;

pub struct Bucket {
    store: AmazonS3,
    /// It is empty, or ends in a slash.
    prefix: String,
}

impl Bucket {
    pub fn new(settings: &S3Bucket, secret: &Files) -> Result<Self> {
        let client = transport::client(secret.get("ca.crt").map(String::as_str))
            .map_err(|error| unusable(format!("ca.crt of Secret {}", settings.secret), error))?;
        Self::with_client(settings, secret, client)
    }

    pub(super) fn with_client(
        settings: &S3Bucket,
        secret: &Files,
        client: HttpClient,
    ) -> Result<Self> {
        let from_secret = |key| match secret.get(key) {
            Some(text) => Ok(text.trim().to_owned()),
            None => Err(Error::IncompleteSecret { secret: settings.secret.clone(), key }),
        };
        let credential = AwsCredential {
            key_id: from_secret("accessKeyId")?,
            secret_key: from_secret("secretAccessKey")?,
            token: None,
        };
        let region = settings.region.as_deref().unwrap_or(DEFAULT_REGION);
        check_header(&format!("accessKeyId of Secret {}", settings.secret), &credential.key_id)?;
        check_header("spec.s3.region", region)?;
        let endpoint = reqwest::Url::parse(&settings.endpoint)
            .map_err(|error| unusable("spec.s3.endpoint", error))?;

        // With credentials given outright, `object_store` reads neither the environment nor a
        // metadata service.
        let store = AmazonS3Builder::new()
            .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
            .with_http_connector(Transport(client))
            .with_endpoint(endpoint)
            .with_virtual_hosted_style_request(false)
            .with_bucket_name(&settings.bucket)
            .with_region(region)
            // Not every S3 server has the bulk request.
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() })
            .build()
            .map_err(|error| unusable("spec.s3", error))?;

        let folders = settings.prefix.as_deref().unwrap_or_default().split('/');
        let prefix = folders.filter(|folder| !folder.is_empty()).map(|folder| format!("{folder}/"));
        Ok(Self { store, prefix: prefix.collect() })
    }

    /// `Path::from` would escape some characters, and so miss the backups of earlier releases.
    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}{name}", self.prefix))
            .map_err(|error| unusable("spec.s3.prefix", error))
    }

    /// The names, without the prefix, that begin with `start`, each with its object's size.
    pub async fn list(&self, start: &str) -> Result<Vec<(String, u64)>> {
        let prefix = format!("{}{start}", self.prefix);
        let mut names = Vec::new();
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
            let page =
                within(REQUEST_TIMEOUT, self.store.list_paginated(Some(&prefix), options)).await?;
            for object in page.result.objects {
                if let Some(name) = object.location.as_ref().strip_prefix(&self.prefix) {
                    names.push((name.to_owned(), object.size));
                }
            }
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(names);
            }
        }
    }

    pub async fn write(&self, name: &str, content: Bytes) -> Result<()> {
        within(UPLOAD_TIMEOUT, self.store.put(&self.path(name)?, content.into())).await.map(drop)
    }

    /// The object appears whole or not at all.
    pub async fn put(&self, name: &str, file: &std::path::Path) -> Result<()> {
        let path = self.path(name)?;
        let mut file = File::from_std(fs_err::File::open(file)?.into());
        let first = read_part(&mut file).await?;
        if first.len() < PART_BYTES {
            return self.write(name, first.into()).await;
        }
        let upload = within(REQUEST_TIMEOUT, self.store.put_multipart(&path)).await?;
        let mut guard = AbortOnDrop(None);
        let upload = guard.0.insert(upload);
        let result = send_parts(upload.as_mut(), first, &mut file).await;
        if result.is_err() {
            abort(upload.as_mut()).await;
        }
        guard.0 = None;
        result
    }

    pub async fn get(&self, name: &str, file: &mut (impl Write + Send)) -> Result<()> {
        let path = self.path(name)?;
        let mut chunks = within(REQUEST_TIMEOUT, self.store.get(&path)).await?.into_stream();
        while let Some(chunk) = within(REQUEST_TIMEOUT, chunks.try_next()).await? {
            file.write_all(&chunk)?;
        }
        Ok(())
    }

    /// Succeeds if the object is already gone.
    pub async fn delete(&self, name: &str) -> Result<()> {
        match within(REQUEST_TIMEOUT, self.store.delete(&self.path(name)?)).await {
            Err(error) if error.is_absence() => Ok(()),
            result => result,
        }
    }
}

fn unusable(setting: impl Into<String>, source: impl Into<Source>) -> Error {
    Error::Setting { setting: setting.into(), source: source.into() }
}

/// Refuses a value that could not be sent in the header with a request's signature.
fn check_header(setting: &str, value: &str) -> Result<()> {
    if value.chars().all(|letter| letter.is_ascii_graphic()) {
        return Ok(());
    }
    Err(unusable(setting, "it must be ASCII, with no spaces"))
}

/// The part is short only at the end of the file.
async fn read_part(file: &mut File) -> Result<Vec<u8>> {
    let mut part = Vec::with_capacity(PART_BYTES);
    file.take(PART_BYTES as u64).read_to_end(&mut part).await?;
    Ok(part)
}

async fn send_parts(
    upload: &mut dyn MultipartUpload,
    first: Vec<u8>,
    rest: &mut File,
) -> Result<()> {
    let mut part = first;
    while !part.is_empty() {
        within(UPLOAD_TIMEOUT, upload.put_part(part.into())).await?;
        part = read_part(rest).await?;
    }
    within(UPLOAD_TIMEOUT, upload.complete()).await.map(drop)
}

/// S3 keeps the parts of an unfinished upload, and charges for them, until it is aborted.
async fn abort(upload: &mut dyn MultipartUpload) {
    if let Err(error) = within(REQUEST_TIMEOUT, upload.abort()).await {
        tracing::warn!("the parts of an unfinished backup are still in its bucket: {error}");
    }
}

/// Aborts an upload whose task was cancelled.
struct AbortOnDrop(Option<Box<dyn MultipartUpload>>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        if let Some(mut upload) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { abort(upload.as_mut()).await });
        }
    }
}

async fn within<T>(
    timeout: Duration,
    request: impl Future<Output = object_store::Result<T>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, request).await {
        Ok(result) => result.map_err(classify),
        Err(_) => Err(Error::Unreachable(format!("timed out after {timeout:?}").into())),
    }
}

fn classify(error: object_store::Error) -> Error {
    if let Some(refusal) = causes(&error).find_map(|cause| cause.downcast_ref::<S3Refusal>()) {
        return Error::Refused(refusal.clone());
    }
    if causes(&error).any(|cause| cause.is::<NoListing>()) {
        Error::NoListing(error.into())
    } else if causes(&error).any(|cause| cause.is::<HttpError>()) {
        Error::Unreachable(error.into())
    } else {
        Error::Answer(error.into())
    }
}
