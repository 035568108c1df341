//! Starts the observers, and a loop for each namespace.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use stockman_api::{Kind, ScopeKey};
use stockman_planner::Snapshot;
use stockman_providers::Manager;
use stockman_state::{AgentCommands, Operations, State, View};
use stockman_store::Store;

use crate::{
    act,
    context::{Context, Settings},
    observe::{
        catalogue, credentials, inventory, namespaces, objects, sources, store_health, workload,
    },
    operations::ControllerOperations,
    reconcile,
};

/// What the rest of the manager gets of the running controllers.
pub struct Controllers {
    pub state: Arc<State>,
    pub view: View,
    pub operations: Arc<dyn Operations>,
    pub commands: Arc<AgentCommands>,
}

/// Returns once the store has been listed. Observing and acting then go on in the background.
pub async fn start(client: Client, store: Store, settings: Settings) -> Controllers {
    let first = Snapshot {
        paused: store.paused,
        store_is_embedded: settings.embedded.is_some(),
        store_rejection: settings.store_rejection.clone(),
        manager_ca: (store.credentials.generation > 1)
            .then(|| store.credentials.ca.certificate().to_owned()),
        managers: vec![settings.agent_url.clone()],
        ..Snapshot::new(store.identity, settings.home_id.clone(), Timestamp::now())
    };
    let context = Arc::new(Context::new(State::new(first), client, store.credentials, settings));

    let manager: Arc<dyn Manager> = context.clone();
    context.settings.providers.attach(&manager);
    catalogue::read(&context);
    context.keep_running("reads the catalogue", catalogue::follow);
    context.keep_running("follows the Sites", inventory::follow);
    let mut listings =
        vec![credentials::follow(context.clone()), namespaces::follow(context.clone())];
    listings.extend(Kind::ALL.iter().map(|kind| objects::follow(context.clone(), *kind)));
    join_all(listings).await;

    // Nothing is planned before this, since an object that is not listed yet would seem to be gone.
    context.state.finish_listing(Timestamp::now());
    context.keep_running("looks after the store", store_health::follow);
    context.keep_running("tells the store whom to trust", act::store_issuers::follow);
    context.keep_running("writes Events", act::events::follow);
    context.keep_running("removes unused programs", act::programs::drop_unused);
    context.keep_running("starts the namespaces' loops", start_loops);

    let view = View::new(
        context.state.clone(),
        context.store.clone(),
        context.credentials.clone(),
        context.settings.leadership.clone(),
    );
    Controllers {
        state: context.state.clone(),
        view,
        commands: context.commands.clone(),
        operations: Arc::new(ControllerOperations(context)),
    }
}

async fn start_loops(context: Arc<Context>) {
    loop {
        for scope in context.state.take_new_scopes() {
            let context = context.clone();
            let start = move || run_loop(context.clone(), scope.clone());
            stockman_tasks::supervise("plans a namespace", start);
        }
        context.state.until_namespace_added().await;
    }
}

/// The watches of the cluster and of its ConfigMaps and Secrets end with the loop.
async fn run_loop(context: Arc<Context>, scope: ScopeKey) {
    let mut workload = workload::Observer::default();
    let mut sources = sources::Observer::default();
    let inputs = act::backups::inputs::Observer::default();
    let update_observers = || {
        if let Some(namespace) = scope.namespace() {
            workload.follow(&context, namespace);
            sources.follow(&context, namespace);
            inputs.follow(&context, namespace);
        }
    };
    reconcile::run(&context, &scope, update_observers).await;
}
