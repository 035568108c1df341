//! Where the keys come from: the Site's Secret, the manager's surroundings, or its instance's role.
//!
//! `aws-config` reads each source. Its default chain is not used, because that ends by asking the
//! instance metadata service, and no Site may get the manager's own role without saying so.

use std::{error::Error, iter::successors, time::Duration};

#[expect(
    deprecated,
    reason = "the successors are in a crate that aws-config does not re-export"
)]
use aws_config::profile::profile_file::{ProfileFileKind, ProfileFiles};
use aws_config::{
    ecs::EcsCredentialsProvider,
    environment::EnvironmentVariableCredentialsProvider,
    imds::credentials::ImdsCredentialsProvider,
    profile::{self, ProfileFileCredentialsProvider},
    provider_config::ProviderConfig,
    web_identity_token::WebIdentityTokenCredentialsProvider,
};
use aws_credential_types::{
    Credentials,
    credential_fn::provide_credentials_fn,
    provider::{self, ProvideCredentials, error::CredentialsError},
};
use aws_smithy_types::error::ErrorMetadata;
use stockman_api::{Access, Fault, FaultKind, StringMap};

use super::sdk_http;
use crate::cloud::vendor_file::{self, Ini};
use crate::{Result, cloud::http::quote, faults::root_cause};

/// All of the Site's tasks wait for its keys, and a `credential_process` can hang.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(60);

/// All that a Secret's `credentials` file may set. The other settings run a program or read a file
/// on the manager's host, or use its role, which writing a Secret must not allow.
pub const SECRET_SETTINGS: [&str; 7] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "role_arn",
    "source_profile",
    "external_id",
    "role_session_name",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    InstanceRole,
    Environment,
    SharedFiles,
    WebIdentity,
    Container,
}

/// Where to look, in this order, for a Site that names no Secret.
fn sources(access: &Access) -> &'static [Source] {
    if access.instance_metadata {
        &[Source::InstanceRole]
    } else if access.profile.is_some() {
        &[Source::SharedFiles]
    } else {
        &[Source::Environment, Source::SharedFiles, Source::WebIdentity, Source::Container]
    }
}

pub async fn find(
    client: &reqwest::Client,
    access: &Access,
    secret: &StringMap,
) -> Result<Credentials> {
    let direct = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(5))
        .build()
        .map_err(Fault::transient)?;
    let finder = Finder {
        access,
        remote: sdk_http::config(client, access),
        direct: sdk_http::config(&direct, access),
    };
    match &access.secret {
        Some(name) => finder.in_secret(name, secret).await,
        None => finder.in_surroundings().await,
    }
}

struct Finder<'a> {
    access: &'a Access,
    /// For STS and SSO, which are reached as EC2 is.
    remote: ProviderConfig,
    /// For services on the manager's own host, which no proxy may see.
    direct: ProviderConfig,
}

impl Finder<'_> {
    async fn in_secret(&self, name: &str, secret: &StringMap) -> Result<Credentials> {
        if let Some(found) = static_keys(|key| secret.get(key).map(String::as_str)) {
            return Ok(found);
        }
        let no_keys = || {
            Fault::invalid(format!(
                "Secret {name} holds no keys; give it aws_access_key_id and aws_secret_access_key, or a `credentials` file with that profile"
            ))
        };
        let text = secret.get("credentials").ok_or_else(no_keys)?;
        let file = vendor_file::ini(text)
            .map_err(|problem| Fault::invalid(format!("Secret {name}: credentials: {problem}")))?;
        let profile = self.access.profile.as_deref().unwrap_or("default");
        let section = file.get(profile).ok_or_else(no_keys)?;
        if !section.contains_key("role_arn") {
            return static_keys(|key| section.get(key).map(String::as_str)).ok_or_else(no_keys);
        }
        let provider = self.profiles().profile_name(profile);
        let provider = with_only_file(provider, allowed_settings(&file));
        ask(provider.build()).await.map_err(|error| fault(&error))
    }

    async fn in_surroundings(&self) -> Result<Credentials> {
        for &source in sources(self.access) {
            match self.ask_source(source).await {
                // A metadata service that does not answer reads as "not loaded", but may come back.
                Err(CredentialsError::CredentialsNotLoaded(_))
                    if source != Source::InstanceRole => {}
                answer => return answer.map_err(|error| fault(&error)),
            }
        }
        Err(Fault::invalid(
            "no AWS credentials were found; set spec.access.secret, or instanceMetadata on an EC2 instance",
        ))
    }

    async fn ask_source(&self, source: Source) -> provider::Result {
        match source {
            Source::InstanceRole => {
                ask(ImdsCredentialsProvider::builder().configure(&self.direct).build()).await
            }
            Source::Environment => ask(EnvironmentVariableCredentialsProvider::new()).await,
            Source::SharedFiles => ask(self.profiles().build()).await,
            Source::WebIdentity => {
                ask(WebIdentityTokenCredentialsProvider::builder().configure(&self.remote).build())
                    .await
            }
            Source::Container => ask(self.container()).await,
        }
    }

    fn container(&self) -> EcsCredentialsProvider {
        EcsCredentialsProvider::builder().configure(&self.direct).build()
    }

    /// Reads profiles. One that names the instance's role as its `credential_source` is refused.
    fn profiles(&self) -> profile::credentials::Builder {
        let refuse = provide_credentials_fn(|| async {
            Err(CredentialsError::invalid_configuration(
                "the profile uses the instance's role, which only spec.access.instanceMetadata may do",
            ))
        });
        let builder = ProfileFileCredentialsProvider::builder()
            .configure(&self.remote)
            .with_custom_provider("Ec2InstanceMetadata", refuse)
            .with_custom_provider("EcsContainer", self.container());
        match &self.access.profile {
            Some(name) => builder.profile_name(name),
            None => builder,
        }
    }
}

#[expect(deprecated, reason = "the successors are in a crate that aws-config does not re-export")]
fn with_only_file(
    builder: profile::credentials::Builder,
    text: String,
) -> profile::credentials::Builder {
    let files = ProfileFiles::builder().with_contents(ProfileFileKind::Credentials, text);
    builder.profile_files(files.build())
}

async fn ask(source: impl ProvideCredentials) -> provider::Result {
    let answer = tokio::time::timeout(SOURCE_TIMEOUT, source.provide_credentials()).await;
    answer.unwrap_or(Err(CredentialsError::provider_timed_out(SOURCE_TIMEOUT)))
}

fn static_keys<'t>(get: impl Fn(&str) -> Option<&'t str>) -> Option<Credentials> {
    let get = |name| get(name).map(|value| value.trim().to_owned());
    let id = get("aws_access_key_id")?;
    let key = get("aws_secret_access_key")?;
    Some(Credentials::new(id, key, get("aws_session_token"), None, "Secret"))
}

/// The file again, with nothing but [`SECRET_SETTINGS`].
fn allowed_settings(file: &Ini) -> String {
    // Another parser may end a line at a lone carriage return, and find any setting after it.
    let is_one_line = |text: &str| !text.contains(char::is_control);
    let mut text = String::new();
    for (name, section) in file.iter().filter(|(name, _)| !name.is_empty() && is_one_line(name)) {
        text += &format!("[{name}]\n");
        for (key, value) in section {
            if SECRET_SETTINGS.contains(&key.as_str()) && is_one_line(value) {
                text += &format!("{key} = {value}\n");
            }
        }
    }
    text
}

fn fault(error: &CredentialsError) -> Fault {
    let outermost: &(dyn Error + 'static) = error;
    let needs_a_person = successors(Some(outermost), |&error| error.source()).any(|error| {
        matches!(
            error.downcast_ref(),
            Some(
                CredentialsError::InvalidConfiguration(_)
                    | CredentialsError::NonRecoverable(_)
                    | CredentialsError::SourceExpired(_)
            )
        )
    });
    let root = root_cause(error);
    let cause = match root.downcast_ref::<ErrorMetadata>() {
        // The rest can hold the key's id and the signed request, and an id that differs each time.
        Some(answer) => format!("AWS answers {}", answer.code().unwrap_or("with an error")),
        None => root.to_string(),
    };
    // What a `credential_process` printed follows this word, and may hold a key.
    let cause = cause.split(" Stderr:").next().unwrap_or_default();
    let kind = if needs_a_person { FaultKind::Denied } else { FaultKind::Transient };
    Fault::new(kind, format!("cannot get the role's keys: {}", quote(cause)))
}

#[cfg(test)]
#[path = "credentials_tests.rs"]
mod tests;
