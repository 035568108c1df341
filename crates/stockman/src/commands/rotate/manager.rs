//! `rotate --manager`: the manager's and the store's own keys, and after a leak everything else too.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use stockman_api::{Cluster, MachineId, Object};
use stockman_server::access::{FORMER_TRUST, UNRECORDED};
use stockman_store::{self as store, rotation};
use tokio::time::{Instant, sleep};

use super::evidence;
use crate::{
    cli::{Rotate, WaitLimit},
    home::Home,
    progress::Progress,
    session::{Session, manager_readiness},
    terminal::{confirm, note, say},
    wait::{self, Goal},
};

const POLL: Duration = Duration::from_millis(200);

pub async fn rotate(session: Session, args: &Rotate) -> Result<()> {
    // It ends the very kubeconfig with which another host would follow it.
    let home = &session.require_home()?.0.clone();
    ensure!(
        !store::is_paused(&session.store).await?,
        "{}; run `stockman restore store`",
        stockman_planner::Waiting::Unconfirmed
    );
    let (external, own): (Vec<Cluster>, Vec<Cluster>) =
        session.list::<Cluster>().await?.into_iter().partition(Cluster::is_external);
    if args.leak {
        say!(
            "This ends every token, kubeconfig and sign-in, replaces the backup key, and replaces every machine of {} clusters.",
            own.len()
        )?;
        if !args.confirm.yes {
            confirm()?;
        }
        evidence::save_audit_logs(&session, &own).await?;
    } else if let Some(asleep) = own.iter().find(|cluster| cluster.is_hibernating()) {
        bail!(
            "cluster/{} is hibernated, so its agents would miss the new keys; wake it first",
            asleep.name_any()
        );
    } else if let Some(policy) = unrecorded(&session).await?.first() {
        bail!(
            "backuppolicy/{policy} could not keep the new keys, which a restore needs; see `stockman why backuppolicy/{policy}`"
        );
    }
    let generation = rotation::ask(&session.store, args.leak).await?;
    let session = await_restart(home, generation, args.wait_limit).await?;
    for policy in unrecorded(&session).await? {
        note!(
            "warning: no agent would trust a store restored from backuppolicy/{policy}, until the manager can write there"
        );
    }
    say!("The manager has new keys. Give its clients the new {}.", home.ca_file().display())?;
    if args.leak {
        say!(
            "Save the new backup key now, with `stockman backup key`. No restore works without it."
        )?;
        say!(
            "Replace these yourself: each Site's credentials, each BackupPolicy's, and what other Secrets hold."
        )?;
        for cluster in &external {
            say!(
                "So too the kubeconfig and the machines of cluster/{}, which Stockman does not run.",
                cluster.name_any()
            )?;
        }
    }
    if !args.wait {
        return Ok(());
    }
    if args.leak {
        let staying =
            own.into_iter().filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let keys: Vec<_> = staying.map(|cluster| Object::from(cluster).key()).collect();
        wait::until(&session, Goal::LeakClosed, &keys, args.wait_limit).await?;
    }
    await_agents(&session, args.wait_limit).await?;
    Ok(say!("Every agent trusts only the new authority.")?)
}

/// The command's own credentials change with the store's, so each try makes a new session.
async fn await_restart(home: &Home, generation: u32, limit: WaitLimit) -> Result<Session> {
    let mut display = Progress::new();
    display.show("manager", "restarting with new keys");
    let started = Instant::now();
    loop {
        let restarted = async {
            let session = Session::at_home(home).await?;
            let present = store::manager_credentials(&session.store).await?.generation;
            ensure!(present >= generation, "it still has its old keys");
            manager_readiness(home, session.require_home()?.1).await?;
            // Only a leader with the new keys answers this.
            former_trust(&session).await?;
            Ok(session)
        };
        match restarted.await {
            Ok(session) => return Ok(session),
            Err(cause) if started.elapsed() > limit.timeout.unsigned_abs() => bail!(
                "the manager is not back: {cause}; see {}, and run `stockman up`, which finishes the rotation",
                home.manager_log().display()
            ),
            Err(_) => sleep(POLL).await,
        }
    }
}

async fn unrecorded(session: &Session) -> Result<Vec<String>> {
    session.operator().await?.get(UNRECORDED, &()).await
}

async fn former_trust(session: &Session) -> Result<Vec<MachineId>> {
    session.operator().await?.get(FORMER_TRUST, &()).await
}

async fn await_agents(session: &Session, limit: WaitLimit) -> Result<()> {
    let mut display = Progress::new();
    let started = Instant::now();
    while let Some(machine) = former_trust(session).await?.first() {
        let message = format!("machine {machine} still trusts the old authority");
        ensure!(
            started.elapsed() <= limit.timeout.unsigned_abs(),
            "{message}, until its agent is up to date and reaches the manager"
        );
        display.show("agents", &message);
        sleep(POLL).await;
    }
    Ok(())
}
