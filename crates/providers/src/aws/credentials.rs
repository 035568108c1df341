//! Where the keys come from: the Site's Secret, the manager's surroundings, or its instance's role.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use ini::Ini;
use jiff::Timestamp;
use reqwest::RequestBuilder;
use serde_json::Value;
use stockman_api::{Access, Fault, StringMap};

use super::api::{endpoint, form};
use crate::{
    Result,
    cloud::{
        http::{Http, Repeat},
        xml::{self, Paths},
    },
};

const METADATA: &str = "http://169.254.169.254";
const CONTAINER: &str = "http://169.254.170.2";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn keys(get: impl Fn(&str) -> Option<String>) -> Option<Credentials> {
    let get = |name| get(name).map(|value| value.trim().to_owned());
    Some(Credentials::new(
        get("aws_access_key_id")?,
        get("aws_secret_access_key")?,
        get("aws_session_token"),
        None,
        "keys",
    ))
}

fn from_profile(text: &str, profile: &str) -> Option<Credentials> {
    let file = Ini::load_from_str_noescape(text.trim_start_matches('\u{feff}')).ok()?;
    keys(|name| file.get_from(Some(profile), name).map(str::to_owned))
}

pub async fn find(http: &Http, access: &Access, secret: &StringMap) -> Result<Credentials> {
    let profile = access.profile.clone();
    if let Some(name) = &access.secret {
        let in_file =
            || from_profile(secret.get("credentials")?, profile.as_deref().unwrap_or("default"));
        let fix = "give it aws_access_key_id and aws_secret_access_key, or a `credentials` file with that profile";
        return keys(|key| secret.get(key).cloned())
            .or_else(in_file)
            .ok_or(Fault::invalid(format!("Secret {name} holds no keys; {fix}")));
    }
    if access.instance_metadata {
        return from_instance().await;
    }
    if let Some(found) = keys(|name| variable(&name.to_uppercase())).filter(|_| profile.is_none()) {
        return Ok(found);
    }
    let usual = || Some(std::env::home_dir()?.join(".aws/credentials"));
    let file = variable("AWS_SHARED_CREDENTIALS_FILE").map(Into::into).or_else(usual);
    let profile = profile.or_else(|| variable("AWS_PROFILE")).unwrap_or("default".to_owned());
    if let Some(found) =
        file.and_then(|file| from_profile(&std::fs::read_to_string(file).ok()?, &profile))
    {
        return Ok(found);
    }
    let none = || {
        Fault::invalid(
            "no AWS credentials were found; set spec.access.secret, or instanceMetadata on an EC2 instance",
        )
    };
    if access.profile.is_some() {
        return Err(none());
    }
    if let Some((file, role)) =
        variable("AWS_WEB_IDENTITY_TOKEN_FILE").zip(variable("AWS_ROLE_ARN"))
    {
        return from_web_identity(http, access, &read(&file)?, &role).await;
    }
    let relative = || {
        variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("{CONTAINER}{path}"))
    };
    let mut request = direct()?
        .get(variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").or_else(relative).ok_or_else(none)?);
    let in_file =
        variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").map(|file| read(&file)).transpose()?;
    if let Some(token) = in_file.or_else(|| variable("AWS_CONTAINER_AUTHORIZATION_TOKEN")) {
        request = request.header("authorization", token);
    }
    from_json(&ask(request).await?)
}

fn read(file: &str) -> Result<String> {
    fs_err::read_to_string(file).map(|text| text.trim().to_owned()).map_err(Fault::transient)
}

/// For services on the manager's own host, which no proxy may see.
fn direct() -> Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .timeout(std::time::Duration::from_secs(5))
        .build()
        .map_err(Fault::transient)
}

async fn ask(request: RequestBuilder) -> Result<String> {
    let answer = async { request.send().await?.error_for_status()?.text().await };
    answer.await.map_err(|error| {
        Fault::transient(format!("cannot get the role's keys: {}", error.without_url()))
    })
}

async fn from_instance() -> Result<Credentials> {
    let (client, base) =
        (direct()?, variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or(METADATA.to_owned()));
    let base = base.trim_end_matches('/');
    let token = ask(client
        .put(format!("{base}/latest/api/token"))
        .header("x-aws-ec2-metadata-token-ttl-seconds", "60"))
    .await?;
    let get = |role: &str| {
        let url = format!("{base}/latest/meta-data/iam/security-credentials/{role}");
        ask(client.get(url).header("x-aws-ec2-metadata-token", &token))
    };
    from_json(&get(get("").await?.trim()).await?)
}

async fn from_web_identity(
    http: &Http,
    access: &Access,
    token: &str,
    role: &str,
) -> Result<Credentials> {
    let parameters =
        [("RoleArn", role), ("RoleSessionName", "stockman"), ("WebIdentityToken", token)];
    let body = form(
        "sts",
        "AssumeRoleWithWebIdentity",
        parameters.map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    let request = http
        .client
        .post(endpoint(access, "sts"))
        .header("content-type", super::api::FORM)
        .body(body);
    let reply = xml::parse(&http.send(request, Repeat::Freely).await?.body)?;
    let part =
        |name: &str| reply.text(&format!("AssumeRoleWithWebIdentityResult/Credentials/{name}"));
    let refused = || {
        Fault::invalid(format!("STS does not give the role {role}: {}", reply.text("Error/Code")))
    };
    temporary(["AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"].map(part))
        .ok_or_else(refused)
}

fn from_json(text: &str) -> Result<Credentials> {
    let reply: Value = serde_json::from_str(text).unwrap_or_default();
    let part = |name: &str| reply[name].as_str().unwrap_or_default().to_owned();
    temporary(["AccessKeyId", "SecretAccessKey", "Token", "Expiration"].map(part))
        .ok_or(Fault::transient("the role's keys cannot be read"))
}

fn temporary([id, secret, token, expiry]: [String; 4]) -> Option<Credentials> {
    Some(Credentials::new(
        id,
        secret,
        Some(token),
        Some(SystemTime::from(expiry.parse::<Timestamp>().ok()?)),
        "role",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credentials_file_reads_however_it_was_saved() {
        let file = "\u{feff}# ours\r\n[default]\r\naws_access_key_id=A\r\n[ci]\r\naws_access_key_id = B \r\naws_secret_access_key = x/+y\r\n";
        let found = from_profile(file, "ci").unwrap();
        assert_eq!((found.access_key_id(), found.secret_access_key()), ("B", "x/+y"));
        assert!(from_profile(file, "default").is_none());
    }
}
