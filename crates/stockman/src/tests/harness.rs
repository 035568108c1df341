//! A home in a temporary folder, whose store and manager are simulated.

use std::{
    fs::File,
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, LazyLock, Mutex},
};

use axum::{
    Json,
    extract::Request,
    http::Method,
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use clap::Parser;
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};
use regex::Regex;
use serde_json::{Value, json};
use stockman_api::{Cluster, Kind, keys};
use stockman_apiserver::ApiServer;
use stockman_disk as disk;
use stockman_pki::{ClusterCredentials, ManagerCredentials, Profile, kubeconfig};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{fixtures, simulated_manager::SimulatedManager};
use crate::{
    cli::Cli,
    commands,
    errors::explain,
    home::Home,
    session::{Session, Way},
    terminal,
};

/// These give the simulated store its defaults and its tables' columns.
static DEFINITIONS: LazyLock<[Value; 2]> =
    LazyLock::new(|| [Kind::Cluster, Kind::NodePool].map(|kind| json!(kind.crd())));
static ELAPSED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^ *[0-9]+\.[0-9]s  ").unwrap());

type Reaction = Box<dyn Fn(&ApiServer) + Send>;

pub struct Harness {
    folder: TempDir,
    pub home: Home,
    pub store: ApiServer,
    pub manager: SimulatedManager,
    reaction: Arc<Mutex<Reaction>>,
    manager_lock: Option<File>,
}

impl Harness {
    /// The home has not been used, and no manager runs in it. The simulated manager has these keys.
    pub async fn unused() -> (Self, ManagerCredentials) {
        stockman_pki::install_tls();
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path().join("cache");
        // With a file in this place the cache cannot be written, so every download fails before it begins.
        disk::write(&cache.join("files"), "").unwrap();
        let credentials = ManagerCredentials::generate().unwrap();
        let harness = Self {
            home: Home::locate(Some(folder.path().join("home")), Some(cache)).unwrap(),
            folder,
            store: ApiServer::new(),
            manager: SimulatedManager::start(&credentials.ca).await,
            reaction: Arc::new(Mutex::new(Box::new(|_| {}))),
            manager_lock: None,
        };
        (harness, credentials)
    }

    /// A manager runs, and its store has the first Sites and no cluster.
    pub async fn empty() -> Self {
        let (mut harness, credentials) = Self::unused().await;
        let ca = &credentials.ca;
        let user = ca.issue(&Profile::client("admin")).unwrap();
        let admin = kubeconfig::new("store", &harness.serve_store().await, ca.certificate(), &user);
        let store = json!({ "kubeconfig": harness.write("admin.conf", admin.to_string()) });
        let settings =
            harness.home.create(fixtures::settings(harness.manager.port, store)).unwrap();
        disk::write(&harness.home.ca_file(), ca.certificate()).unwrap();
        // The command line asks which releases can be had, and no test may ask a real server.
        let nowhere = json!([{ "url": "http://127.0.0.1:1/none.tgz", "sha256": "0".repeat(64) }]);
        let releases = harness.home.catalogue().unwrap().releases().into_iter();
        let releases: Value =
            releases.map(|release| (release.to_string(), nowhere.clone())).collect();
        disk::write_json(&harness.home.catalogue_file(), &json!({ "kubernetes": releases }))
            .unwrap();
        harness.manager_lock = Some(lock(harness.home.manager().0));

        for definition in &*DEFINITIONS {
            harness.store.put(definition);
        }
        for site in stockman_providers::first_sites(settings.network) {
            harness.store.put(&site);
        }
        let files = credentials.to_files();
        harness.store.put(&fixtures::secret(keys::SYSTEM_NAMESPACE, "manager-credentials", &files));
        harness
    }

    /// The store also has the Ready cluster `demo`, with the Ready pool `workers`.
    pub async fn demo() -> Self {
        let harness = Self::empty().await;
        harness.store.put(&fixtures::cluster("demo"));
        harness.store.put(&fixtures::pool("demo", "workers"));
        harness
    }

    async fn serve_store(&self) -> String {
        let store = self.store.clone();
        let reaction = self.reaction.clone();
        let layer = middleware::from_fn(move |request: Request, next: Next| {
            let store = store.clone();
            let reaction = reaction.clone();
            async move {
                let is_patch = request.method() == Method::PATCH;
                let wants_objects = request.uri().to_string().contains("includeObject=Object");
                let response = next.run(request).await;
                if is_patch {
                    reaction.lock().unwrap()(&store);
                }
                if wants_objects { with_whole_clusters(&store, response).await } else { response }
            }
        });
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        tokio::spawn(axum::serve(socket, self.store.router().layer(layer)).into_future());
        url
    }

    /// Runs `reaction` after each patch to the store, as a controller that is very quick would.
    pub fn after_each_patch(&self, reaction: impl Fn(&ApiServer) + Send + 'static) {
        *self.reaction.lock().unwrap() = Box::new(reaction);
    }

    pub fn stop_manager(&self) {
        disk::remove(&self.home.manager().0).unwrap();
    }

    /// Its store client uses no socket, so it works while time is paused.
    pub fn session(&self) -> Session {
        let settings = self.home.settings().unwrap().unwrap();
        Session::new(self.store.client(), Way::Home(Box::new((self.home.clone(), settings))))
    }

    pub fn add_credentials(&self, generation: u32) {
        let cluster: Cluster = self.store.get("demo/demo").unwrap();
        let credentials =
            ClusterCredentials { generation, ..ClusterCredentials::generate("demo").unwrap() };
        let name = stockman_store::credentials_secret_name(cluster.cluster_uid());
        self.store.put(&fixtures::secret("demo", &name, &credentials.to_files()));
    }

    pub fn pause_store(&self) {
        let metadata = json!({ "namespace": keys::SYSTEM_NAMESPACE, "name": "store" });
        let data = json!({ "paused": "true" });
        self.store.put(
            &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }),
        );
    }

    /// Returns the place that a command line calls `@NAME`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        disk::write(&self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn stored(&self, plural: &str, name: &str) -> Value {
        self.store.get_json(plural, name).unwrap_or_default()
    }

    async fn execute(&self, line: &str) -> anyhow::Result<ExitCode> {
        let folder = self.path("").display().to_string();
        let line = format!("stockman --home @home --cache @cache {line}");
        let words = line.split(' ').map(|word| word.replace('@', &folder));
        Box::pin(commands::run(Cli::try_parse_from(words).unwrap())).await
    }

    /// Returns what a command printed. Lines on standard error follow the rest, each after a `!`.
    pub async fn run(&self, line: &str) -> String {
        let ending = match self.execute(line).await {
            Ok(code) if code == ExitCode::SUCCESS => String::new(),
            Ok(code) => format!(
                "exit {}\n",
                (1..=255).find(|number| code == ExitCode::from(*number)).unwrap()
            ),
            Err(error) => format!("error: {}\n", explain(&error)),
        };
        self.printed(&ending)
    }

    /// Returns what has been printed since the last call, less what differs from run to run.
    pub fn printed(&self, ending: &str) -> String {
        let mut text = terminal::stdout().take_text();
        for line in ELAPSED.replace_all(&terminal::stderr().take_text(), "").lines() {
            text += &format!("! {}\n", line.trim_end());
        }
        let text = (text + ending).replace(&self.path("").display().to_string(), "@");
        text.replace(&format!("127.0.0.1:{}", self.manager.port), "MANAGER").trim_end().to_owned()
    }

    /// Runs each command, and returns them with what they printed.
    pub async fn transcript(&self, lines: &[&str]) -> String {
        let mut text = String::new();
        for line in lines {
            text += &format!("$ {line}\n{}\n", self.run(line).await);
        }
        text
    }

    /// Returns the JSON or YAML that a command printed.
    pub async fn data(&self, line: &str) -> Value {
        self.execute(line).await.unwrap();
        terminal::stderr().take_text();
        serde_saphyr::from_str(&terminal::stdout().take_text()).unwrap()
    }
}

/// The lock belongs to the open file and not to the process, so this process sees it as another's.
fn lock(path: PathBuf) -> File {
    let file = File::create(path).unwrap();
    let whole =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&whole)).unwrap();
    file
}

/// The simulated store puts only metadata in a table's rows, whatever `includeObject` says.
async fn with_whole_clusters(store: &ApiServer, response: Response) -> Response {
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    let mut table: Value = serde_json::from_slice(&body).unwrap();
    for row in table["rows"].as_array_mut().unwrap() {
        let field = |name: &str| row["object"]["metadata"][name].as_str().unwrap();
        let name = format!("{}/{}", field("namespace"), field("name"));
        row["object"] = store.get_json("clusters", &name).unwrap();
    }
    Json(table).into_response()
}
