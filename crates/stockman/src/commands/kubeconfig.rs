//! `kubeconfig`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use stockman_agent::components::control_plane::Ports;
use stockman_api::{AccessRole, IssuedCredential, IssuedCredentialSpec, Object, Opens, validation};
use stockman_gateways::{KubeconfigRequest, NewKubeconfig};
use stockman_pki::{Authority, Credential, kubeconfig};
use stockman_server::access::{KUBECONFIGS, STORE_KUBECONFIGS};
use stockman_store::access;

use crate::{
    cli::{Data, Kubeconfig, OneCluster},
    home::{Home, StoreSettings},
    manager::embedded_store::EmbeddedStore,
    own_kubeconfig::OwnKubeconfig,
    person,
    session::Session,
    target,
    terminal::{note, print_data, say},
};

const STORE_CONTEXT: &str = "stockman";
const DEFAULT_LIFETIME: SignedDuration = SignedDuration::from_hours(8);

pub async fn kubeconfig(home: &Home, args: Kubeconfig) -> Result<()> {
    let lifetime = lifetime(&args)?;
    if args.emergency {
        return emergency_for_store(home, lifetime);
    }
    let user = args.user.clone().unwrap_or_else(person::name);
    validation::user_name("--user", &user)?;
    let role = args.role.unwrap_or(AccessRole::Admin);
    let own_file = args.merge.then(OwnKubeconfig::find).transpose()?;
    let session = Session::open(home).await?;
    let (context, text) = match (&args.name, &session.settings.store) {
        (Some(_), _) => {
            let asked = OneCluster { name: args.name, namespace: args.namespace };
            for_cluster(&session, &asked, user, role, lifetime).await?
        }
        (None, StoreSettings::Embedded(ports)) => {
            let made = for_store(&session, *ports, user, role, lifetime).await?;
            (STORE_CONTEXT.to_owned(), serde_saphyr::to_string(&made)?)
        }
        (None, StoreSettings::Kubeconfig(file)) => {
            ensure!(
                args.user.is_none() && args.role.is_none() && args.ttl.is_none() && !args.merge,
                "the store is another cluster, which issues its own credentials; leave out --user, --role, --ttl and --merge"
            );
            (STORE_CONTEXT.to_owned(), fs_err::read_to_string(file)?)
        }
    };
    let Some(own_file) = own_file else { return Ok(say!("{}", text.trim_end())?) };
    let is_current = own_file.add(&context, &text)?;
    note!("{} has the context {context}", own_file.path.display());
    if !is_current {
        note!("switch to it with `kubectl config use-context {context}`");
    }
    Ok(())
}

/// Returns a name for its context, and its text.
async fn for_cluster(
    session: &Session,
    asked: &OneCluster,
    user: String,
    role: AccessRole,
    lifetime: Duration,
) -> Result<(String, String)> {
    let cluster = target::cluster(session, asked).await?;
    let key = Object::from(cluster.clone()).key();
    ensure!(
        !cluster.is_external(),
        "{key} is not Stockman's own; use the kubeconfig in its Secret"
    );
    let namespace = target::namespace_of(&key)?.to_owned();
    // Clusters in two namespaces can share a name.
    let within = if namespace == key.name { String::new() } else { format!("{namespace}/") };
    let context = format!("stockman-{within}{}", key.name);
    let request = KubeconfigRequest { namespace, user, role, expires: Timestamp::now() + lifetime };
    let made = session.operator().await?.post(KUBECONFIGS, &request).await;
    let NewKubeconfig { id, text, unconfirmed } = made.with_context(|| key.to_string())?;
    if id.is_none() {
        note!(
            "warning: only `stockman rotate` ends this one early, since the control plane is not updated yet"
        );
    }
    if !unconfirmed.is_empty() {
        note!("warning: it works on {} only once the manager gets through", unconfirmed.join(", "));
    }
    Ok((context, text.0))
}

async fn for_store(
    session: &Session,
    ports: Ports,
    user: String,
    role: AccessRole,
    lifetime: Duration,
) -> Result<Value> {
    let records = session.list::<IssuedCredential>().await?;
    let most = IssuedCredential::MOST_FOR_ONE_SERVER;
    ensure!(
        records.iter().filter(|record| record.spec.opens == Opens::Store).count() < most,
        "the store has reached the limit of {most} kubeconfigs; revoke some, or wait for them to expire"
    );
    let ca = EmbeddedStore::new(&session.home).credentials()?.ca;
    let id = access::new_id();
    let spec = IssuedCredentialSpec {
        user,
        role,
        opens: Opens::Store,
        cluster: None,
        expires: access::expiry(Timestamp::now() + lifetime),
        verifier: ca.personal_issuer(&id, lifetime)?,
        fetched_with: None,
    };
    let record = access::record(&session.store, &id, spec).await;
    let record = record.context("cannot record it; add --emergency if the store takes no write")?;
    if !session.operator().await?.post::<bool>(STORE_KUBECONFIGS, &id).await? {
        note!("warning: the store does not accept it yet; see `stockman doctor`");
    }
    let user = kubeconfig::personal_user(&ca, &record, &record.spec.user, lifetime)?;
    Ok(of_store(ports, &ca, &user))
}

/// It needs neither a manager nor a store that takes writes.
fn emergency_for_store(home: &Home, lifetime: Duration) -> Result<()> {
    let Some(StoreSettings::Embedded(ports)) = home.settings()?.map(|settings| settings.store)
    else {
        anyhow::bail!("{} holds no store of its own", home.dir().display());
    };
    let ca = EmbeddedStore::new(home).credentials()?.ca;
    print_data(&of_store(ports, &ca, &kubeconfig::emergency_user(&ca, lifetime)?), Data::Yaml)
}

fn of_store(ports: Ports, ca: &Authority, user: &Credential) -> Value {
    kubeconfig::new(STORE_CONTEXT, &ports.local_api(), ca.certificate(), user)
}

pub fn emergency_for_machine(args: &Kubeconfig) -> Result<()> {
    print_data(&stockman_agent::emergency_kubeconfig(lifetime(args)?)?, Data::Yaml)
}

fn lifetime(args: &Kubeconfig) -> Result<Duration> {
    let ttl = args.ttl.unwrap_or(DEFAULT_LIFETIME);
    ensure!(
        (1..=720 * 60).contains(&ttl.as_mins()),
        "--ttl is out of range; write one from 1m to 720h"
    );
    Ok(ttl.unsigned_abs())
}
