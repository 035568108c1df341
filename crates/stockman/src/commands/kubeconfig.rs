//! `kubeconfig`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use stockman_api::{AccessRole, Object, validation};
use stockman_gateways::{KubeconfigRequest, NewKubeconfig};
use stockman_pki::kubeconfig;
use stockman_server::access::{
    KUBECONFIGS, STORE_CONTEXT, STORE_KUBECONFIGS, StoreKubeconfigRequest,
};

use crate::{
    cli::{Data, Kubeconfig, OneCluster},
    home::{Home, StoreSettings},
    manager::embedded_store::EmbeddedStore,
    own_kubeconfig::OwnKubeconfig,
    person,
    session::{Location, Session},
    target,
    terminal::{note, print_data, say},
};

const DEFAULT_LIFETIME: SignedDuration = SignedDuration::from_hours(8);

pub async fn kubeconfig(location: &Location, args: Kubeconfig) -> Result<()> {
    let lifetime = lifetime(&args)?;
    let user = args.user.clone().unwrap_or_else(person::name);
    validation::user_name("--user", &user)?;
    let role = args.role.unwrap_or(AccessRole::Admin);
    let own_file = args.merge.then(OwnKubeconfig::find).transpose()?;
    let session = Session::open(location).await?;
    let (context, text) = match (&args.name, session.home().map(|(_, own)| &own.store)) {
        (Some(_), _) => {
            let asked = OneCluster { name: args.name, namespace: args.namespace };
            for_cluster(&session, &asked, user, role, lifetime).await?
        }
        (None, Some(StoreSettings::Kubeconfig(file))) => {
            ensure!(
                args.user.is_none() && args.role.is_none() && args.ttl.is_none() && !args.merge,
                "the store is another cluster, which issues its own credentials; leave out --user, --role, --ttl and --merge"
            );
            (STORE_CONTEXT.to_owned(), fs_err::read_to_string(file)?)
        }
        (None, _) => {
            let request = StoreKubeconfigRequest { user, role, lifetime };
            let made: NewKubeconfig =
                session.operator().await?.post(STORE_KUBECONFIGS, &request).await?;
            if !made.unconfirmed.is_empty() {
                note!("warning: the store does not accept it yet; see `stockman doctor`");
            }
            (STORE_CONTEXT.to_owned(), made.text.0)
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

/// It needs neither a manager nor a store that takes writes.
pub fn emergency_for_store(home: &Home, args: &Kubeconfig) -> Result<()> {
    let Some(StoreSettings::Embedded(ports)) = home.settings()?.map(|settings| settings.store)
    else {
        anyhow::bail!("{} holds no store of its own", home.dir().display());
    };
    let ca = EmbeddedStore::new(home).credentials()?.ca;
    let user = kubeconfig::emergency_user(&ca, lifetime(args)?)?;
    print_data(
        &kubeconfig::new(STORE_CONTEXT, &ports.local_api(), ca.certificate(), &user),
        Data::Yaml,
    )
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
