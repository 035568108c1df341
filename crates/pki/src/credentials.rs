//! The long-lived secrets of a cluster and of a manager, and how each is laid out as files.

use std::{collections::BTreeMap, num::ParseIntError, str::FromStr};

use stockman_api::agent::{ControlPlaneConfig, Identity, Origin, Sensitive};

use crate::{Authority, Credential, Error, Result, new_key, new_secret};

/// Texts by their file names, as a Secret holds them.
pub type Files = BTreeMap<String, String>;

/// Bound to `cluster-admin` in every cluster. Unlike `system:masters`, it can be unbound.
pub const ADMIN_GROUP: &str = "stockman:admins";

#[derive(Clone, Debug)]
pub struct ClusterCredentials {
    pub ca: Authority,
    pub etcd_ca: Authority,
    pub front_proxy_ca: Authority,
    pub service_account_key: Sensitive,
    pub encryption_key: Sensitive,
    /// The three authorities rotate together, and this counts their generations.
    pub generation: u32,
    /// When the authorities last rotated, in Unix seconds.
    pub rotated: i64,
}

impl ClusterCredentials {
    pub fn generate(cluster: &str) -> Result<Self> {
        Ok(Self {
            ca: Authority::generate(&format!("{cluster}-ca"))?,
            etcd_ca: Authority::generate(&format!("{cluster}-etcd-ca"))?,
            front_proxy_ca: Authority::generate(&format!("{cluster}-front-proxy-ca"))?,
            service_account_key: new_key()?,
            encryption_key: new_secret()?,
            generation: 1,
            rotated: 0,
        })
    }

    pub fn rotate(&self, cluster: &str, generation: u32, now: i64) -> Result<Self> {
        let next = |old: &Authority, name| old.successor(&format!("{cluster}-{name}-{generation}"));
        Ok(Self {
            ca: next(&self.ca, "ca")?,
            etcd_ca: next(&self.etcd_ca, "etcd-ca")?,
            front_proxy_ca: next(&self.front_proxy_ca, "front-proxy-ca")?,
            generation,
            rotated: now,
            ..self.clone()
        })
    }

    /// The certificate of `authority` for a machine that trusts that generation.
    pub fn root<'a>(&self, authority: &'a Authority, trusted: u32) -> &'a str {
        let previous = authority.previous.as_deref().filter(|_| trusted < self.generation);
        previous.unwrap_or(authority.certificate())
    }

    /// The roots that a client should trust. It gets both while a rotation is under way.
    pub fn roots_for_clients(&self, trusted: u32) -> String {
        let mut roots = vec![self.ca.certificate(), self.root(&self.ca, trusted)];
        roots.dedup();
        roots.concat()
    }

    pub fn to_files(&self) -> Files {
        let mut files = Files::from([
            ("service-account.key".to_owned(), self.service_account_key.0.clone()),
            ("encryption.key".to_owned(), self.encryption_key.0.clone()),
            ("generation".to_owned(), self.generation.to_string()),
            ("rotated".to_owned(), self.rotated.to_string()),
        ]);
        put_authority(&mut files, "ca", &self.ca);
        put_authority(&mut files, "etcd-ca", &self.etcd_ca);
        put_authority(&mut files, "front-proxy-ca", &self.front_proxy_ca);
        files
    }

    pub fn from_files(files: &Files) -> Result<Self> {
        Ok(Self {
            ca: authority(files, "ca")?,
            etcd_ca: authority(files, "etcd-ca")?,
            front_proxy_ca: authority(files, "front-proxy-ca")?,
            service_account_key: file(files, "service-account.key")?,
            encryption_key: file(files, "encryption.key")?,
            generation: number(files, "generation")?,
            rotated: number(files, "rotated")?,
        })
    }

    /// What a lone control-plane machine is given. No authority's key is among it.
    pub fn role_config(&self, member_name: String, trusted: u32) -> ControlPlaneConfig {
        ControlPlaneConfig {
            member_name,
            origin: Origin::Empty,
            first_etcd_revision: 0,
            serves: true,
            dials_through_nodes: false,
            oidc: None,
            etcd_ca: self.root(&self.etcd_ca, trusted).to_owned(),
            front_proxy_ca: self.root(&self.front_proxy_ca, trusted).to_owned(),
            service_account_key: self.service_account_key.clone(),
            encryption_key: self.encryption_key.clone(),
            node_grace_seconds: 0,
            settings: Box::default(),
        }
    }

    pub fn signer(&self, identity: Identity) -> &Authority {
        match identity {
            Identity::Etcd | Identity::EtcdClient => &self.etcd_ca,
            Identity::FrontProxyClient => &self.front_proxy_ca,
            _ => &self.ca,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ManagerCredentials {
    pub ca: Authority,
    pub token_key: Sensitive,
}

impl ManagerCredentials {
    pub const AGENT_GROUP: &str = "stockman:agents";
    pub const OPERATOR_GROUP: &str = "stockman:operators";

    pub fn generate() -> Result<Self> {
        Ok(Self { ca: Authority::generate("stockman-manager-ca")?, token_key: new_secret()? })
    }

    pub fn to_files(&self) -> Files {
        let mut files = Files::from([("token.key".to_owned(), self.token_key.0.clone())]);
        put_authority(&mut files, "ca", &self.ca);
        files
    }

    pub fn from_files(files: &Files) -> Result<Self> {
        Ok(Self { ca: authority(files, "ca")?, token_key: file(files, "token.key")? })
    }
}

fn file(files: &Files, name: &str) -> Result<Sensitive> {
    files.get(name).cloned().map(Sensitive).ok_or_else(|| Error::Missing(name.to_owned()))
}

fn number<T: FromStr<Err = ParseIntError>>(files: &Files, name: &str) -> Result<T> {
    file(files, name)?.0.parse().map_err(|source| Error::NoNumber { file: name.to_owned(), source })
}

fn authority(files: &Files, name: &str) -> Result<Authority> {
    let certificate = file(files, &format!("{name}.crt"))?.0;
    Ok(Authority {
        credential: Credential { certificate, key: file(files, &format!("{name}.key"))? },
        bridge: files.get(&format!("{name}-bridge.crt")).cloned(),
        previous: files.get(&format!("{name}-previous.crt")).cloned(),
    })
}

fn put_authority(files: &mut Files, name: &str, authority: &Authority) {
    let parts = [
        (".crt", Some(&authority.credential.certificate)),
        (".key", Some(&authority.credential.key.0)),
        ("-bridge.crt", authority.bridge.as_ref()),
        ("-previous.crt", authority.previous.as_ref()),
    ];
    for (ending, text) in parts {
        if let Some(text) = text {
            files.insert(format!("{name}{ending}"), text.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rotated() -> (ClusterCredentials, ClusterCredentials) {
        let first = ClusterCredentials::generate("shop").unwrap();
        let second = first.rotate("shop", 2, 1000).unwrap();
        (first, second)
    }

    #[test]
    fn a_machine_keeps_the_old_roots_until_it_trusts_the_new_generation() {
        let (old, new) = rotated();
        assert_eq!((old.generation, new.generation, new.rotated), (1, 2, 1000));
        assert_eq!(new.service_account_key, old.service_account_key);
        assert_eq!(new.encryption_key, old.encryption_key);
        for (trusted, roots) in [(1, &old), (2, &new)] {
            let config = new.role_config("a".to_owned(), trusted);
            assert_eq!(config.etcd_ca, roots.etcd_ca.certificate());
            assert_eq!(config.front_proxy_ca, roots.front_proxy_ca.certificate());
        }
        assert_eq!(new.roots_for_clients(1), [new.ca.certificate(), old.ca.certificate()].concat());
        assert_eq!(new.roots_for_clients(2), new.ca.certificate());
    }

    #[test]
    fn etcd_and_the_front_proxy_have_authorities_of_their_own() {
        let cluster = ClusterCredentials::generate("shop").unwrap();
        for (identity, authority) in [
            (Identity::Etcd, &cluster.etcd_ca),
            (Identity::EtcdClient, &cluster.etcd_ca),
            (Identity::FrontProxyClient, &cluster.front_proxy_ca),
            (Identity::KubeletClient, &cluster.ca),
        ] {
            assert_eq!(cluster.signer(identity).certificate(), authority.certificate());
        }
    }

    #[test]
    fn the_files_keep_their_names_and_come_back_unchanged() {
        let (old, new) = rotated();
        let names = |files: &Files| Vec::from_iter(files.keys().cloned()).join(" ");
        assert_eq!(
            names(&old.to_files()),
            "ca.crt ca.key encryption.key etcd-ca.crt etcd-ca.key front-proxy-ca.crt \
             front-proxy-ca.key generation rotated service-account.key"
        );
        let files = new.to_files();
        assert_eq!(files["ca-previous.crt"], old.ca.certificate());
        assert!(files.contains_key("etcd-ca-bridge.crt"));
        assert_eq!(ClusterCredentials::from_files(&files).unwrap().to_files(), files);

        let files = ManagerCredentials::generate().unwrap().to_files();
        assert_eq!(names(&files), "ca.crt ca.key token.key");
        assert_eq!(ManagerCredentials::from_files(&files).unwrap().to_files(), files);
    }

    #[test]
    fn a_file_that_is_missing_or_wrong_is_named() {
        let mut files = ClusterCredentials::generate("shop").unwrap().to_files();
        files.insert("generation".to_owned(), "one".to_owned());
        let error = ClusterCredentials::from_files(&files).unwrap_err();
        assert!(error.to_string().contains("generation is no number") && !error.is_retryable());
        files.remove("etcd-ca.key");
        let error = ClusterCredentials::from_files(&files).unwrap_err();
        assert_eq!(error.to_string(), "the stored credentials lack etcd-ca.key");
    }
}
