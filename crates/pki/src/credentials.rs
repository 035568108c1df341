//! The long-lived secrets of a cluster, or of the embedded store.

use stockman_api::{
    KeyStage,
    agent::{ApiServerKeys, ControlPlaneConfig, Identity, Origin, Sensitive},
};

use crate::{
    Authority, Error, FRONT_PROXY_AUTHORITY, Files, Result,
    files::{authority, file, number, put_authority},
    new_key, new_secret, public_key,
};

const SERVICE_ACCOUNT: &str = "service-account";
const ENCRYPTION: &str = "encryption";
const LISTS_KUBECONFIGS: &str = "lists-kubeconfigs";

/// One generation of the keys that are no authority's.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    pub service_account: Sensitive,
    pub encryption: Sensitive,
}

impl Keys {
    pub fn generate() -> Result<Self> {
        Ok(Self { service_account: new_key()?, encryption: new_secret()? })
    }
}

#[derive(Clone, Debug)]
pub struct ClusterCredentials {
    pub ca: Authority,
    pub etcd_ca: Authority,
    pub front_proxy_ca: Authority,
    /// Every generation, from the first.
    pub keys: Vec<Keys>,
    /// False for an authority that may have signed kubeconfigs itself. Nothing lists those, and only
    /// a rotation ends them.
    pub lists_kubeconfigs: bool,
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
            front_proxy_ca: Authority::generate(&format!("{cluster}-{FRONT_PROXY_AUTHORITY}"))?,
            keys: vec![Keys::generate()?],
            lists_kubeconfigs: true,
            generation: 1,
            rotated: 0,
        })
    }

    pub fn rotate(&self, cluster: &str, generation: u32, now: i64) -> Result<Self> {
        let next = |old: &Authority, name| old.successor(&format!("{cluster}-{name}-{generation}"));
        Ok(Self {
            ca: next(&self.ca, "ca")?,
            etcd_ca: next(&self.etcd_ca, "etcd-ca")?,
            front_proxy_ca: next(&self.front_proxy_ca, FRONT_PROXY_AUTHORITY)?,
            generation,
            rotated: now,
            keys: self.keys.clone(),
            lists_kubeconfigs: true,
        })
    }

    /// The newest generation of the keys.
    pub fn key_generation(&self) -> u32 {
        self.keys.len().try_into().unwrap_or(u32::MAX)
    }

    /// What an API server at that stage is given.
    pub fn api_server_keys(&self, stage: KeyStage) -> Result<ApiServerKeys> {
        let of = |generation: u32| {
            let found = self.keys.get(generation as usize - 1);
            found.ok_or_else(|| Error::Missing(key_file(ENCRYPTION, generation)))
        };
        let in_use = stage.in_use();
        let mut keys = ApiServerKeys {
            service_account_key: of(in_use)?.service_account.clone(),
            encryption_key: of(in_use)?.encryption.clone(),
            key_generation: in_use,
            verifying_keys: Vec::new(),
            decrypting_keys: Vec::new(),
        };
        for other in (1..=*stage.trusted().end()).filter(|generation| *generation != in_use) {
            keys.decrypting_keys.push((other, of(other)?.encryption.clone()));
            if stage.trusted().contains(&other) {
                keys.verifying_keys.push(public_key(&of(other)?.service_account)?);
            }
        }
        Ok(keys)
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
            ("generation".to_owned(), self.generation.to_string()),
            ("rotated".to_owned(), self.rotated.to_string()),
        ]);
        for (generation, keys) in (1..).zip(&self.keys) {
            files.insert(key_file(SERVICE_ACCOUNT, generation), keys.service_account.0.clone());
            files.insert(key_file(ENCRYPTION, generation), keys.encryption.0.clone());
        }
        if self.lists_kubeconfigs {
            files.insert(LISTS_KUBECONFIGS.to_owned(), true.to_string());
        }
        put_authority(&mut files, "ca", &self.ca);
        put_authority(&mut files, "etcd-ca", &self.etcd_ca);
        put_authority(&mut files, "front-proxy-ca", &self.front_proxy_ca);
        files
    }

    pub fn from_files(files: &Files) -> Result<Self> {
        let is_stored = |generation: &u32| {
            *generation == 1 || files.contains_key(&key_file(ENCRYPTION, *generation))
        };
        let mut keys = Vec::new();
        for generation in (1..).take_while(is_stored) {
            keys.push(Keys {
                service_account: file(files, &key_file(SERVICE_ACCOUNT, generation))?,
                encryption: file(files, &key_file(ENCRYPTION, generation))?,
            });
        }
        Ok(Self {
            ca: authority(files, "ca")?,
            etcd_ca: authority(files, "etcd-ca")?,
            front_proxy_ca: authority(files, "front-proxy-ca")?,
            keys,
            lists_kubeconfigs: files.contains_key(LISTS_KUBECONFIGS),
            generation: number(files, "generation")?,
            rotated: number(files, "rotated")?,
        })
    }

    /// What a lone control-plane machine with the newest of everything is given. No authority's key
    /// is among it.
    pub fn role_config(&self, member_name: String) -> Result<ControlPlaneConfig> {
        Ok(ControlPlaneConfig {
            member_name,
            origin: Origin::Empty,
            first_etcd_revision: 0,
            serves: true,
            dials_through_nodes: false,
            oidc: None,
            etcd_ca: self.etcd_ca.certificate().to_owned(),
            front_proxy_ca: self.front_proxy_ca.certificate().to_owned(),
            keys: Box::new(self.api_server_keys(KeyStage::settled_on(self.key_generation()))?),
            issuers: Vec::new(),
            node_grace_seconds: 0,
            settings: Box::default(),
        })
    }

    pub fn signer(&self, identity: Identity) -> &Authority {
        match identity {
            Identity::Etcd | Identity::EtcdClient => &self.etcd_ca,
            Identity::FrontProxyClient => &self.front_proxy_ca,
            _ => &self.ca,
        }
    }
}

/// The first generation's files have no number.
fn key_file(name: &str, generation: u32) -> String {
    if generation == 1 { format!("{name}.key") } else { format!("{name}-{generation}.key") }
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
        assert_eq!(new.keys, old.keys);
        for (trusted, roots) in [(1, &old), (2, &new)] {
            assert_eq!(new.root(&new.etcd_ca, trusted), roots.etcd_ca.certificate());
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
             front-proxy-ca.key generation lists-kubeconfigs rotated service-account.key"
        );
        let files = new.to_files();
        assert_eq!(files["ca-previous.crt"], old.ca.certificate());
        assert!(files.contains_key("etcd-ca-bridge.crt"));
        assert_eq!(ClusterCredentials::from_files(&files).unwrap().to_files(), files);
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

    #[test]
    fn an_old_key_decrypts_for_good_and_verifies_only_until_its_rotation_ends() {
        let mut stored = ClusterCredentials::generate("shop").unwrap();
        let missing = stored.api_server_keys(KeyStage(1)).unwrap_err();
        assert_eq!(missing.to_string(), "the stored credentials lack encryption-2.key");
        stored.keys.push(Keys::generate().unwrap());
        let cluster = ClusterCredentials::from_files(&stored.to_files()).unwrap();
        let [old, new] = [&stored.keys[0], &stored.keys[1]];
        for (stage, used, other, verifies) in
            [(1, old, (2, new), true), (2, new, (1, old), true), (3, new, (1, old), false)]
        {
            let keys = cluster.api_server_keys(KeyStage(stage)).unwrap();
            assert_eq!(keys.service_account_key, used.service_account);
            assert_eq!(keys.encryption_key, used.encryption);
            assert_eq!(keys.decrypting_keys, [(other.0, other.1.encryption.clone())]);
            let public = public_key(&other.1.service_account).unwrap();
            assert_eq!(keys.verifying_keys, Vec::from_iter(verifies.then_some(public)));
        }
        // A machine from before the rotation must not see its configuration change.
        assert!(cluster.api_server_keys(KeyStage(0)).unwrap().decrypting_keys.is_empty());
    }

    #[test]
    fn an_authority_from_before_kubeconfigs_were_listed_says_so_until_it_is_rotated() {
        let mut files = ClusterCredentials::generate("shop").unwrap().to_files();
        files.remove("lists-kubeconfigs");
        let earlier = ClusterCredentials::from_files(&files).unwrap();
        assert!(!earlier.lists_kubeconfigs && earlier.to_files() == files);
        assert!(earlier.rotate("shop", 2, 0).unwrap().lists_kubeconfigs);
    }
}
