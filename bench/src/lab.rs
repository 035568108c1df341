//! A home under test: its command line, its store and its manager's process.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
    config::Kubeconfig,
    runtime::wait::await_condition,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::Process;
use serde_json::{Value, json};
use stockman_api::Kind;

/// The size of the large pool, and of the large MachineSet.
pub const MACHINES: usize = 5_000;

const TIMEOUT: Duration = Duration::from_mins(10);

pub struct Lab {
    pub store: Client,
    pub namespace: String,
    pub url: String,
    pub https: reqwest::Client,
    manager: i32,
}

fn command() -> Result<Command> {
    Ok(Command::new(std::env::var_os("STOCKMAN").context("run this through round.sh")?))
}

pub fn stockman(words: &str, input: &str) -> Result<String> {
    let mut command = command()?;
    command.args(words.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// `which` is a cluster's name, or `--admin`.
pub async fn client(which: &str) -> Result<Client> {
    let file = Kubeconfig::from_yaml(&stockman(&format!("kubeconfig {which}"), "")?)?;
    let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

pub async fn get(client: &Client, path: &str) -> Result<String> {
    Ok(client.request_text(http::Request::get(path).body(Vec::new())?).await?)
}

pub async fn timed(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let began = Instant::now();
    work.await?;
    Ok(began.elapsed().as_secs_f64())
}

/// The sum of a Prometheus metric's series that are `wanted`.
pub fn sum(text: &str, metric: &str, wanted: impl Fn(&str) -> bool) -> f64 {
    let series = text.lines().filter(|line| line.starts_with(metric) && wanted(line));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

/// As the store's API server counts them.
#[derive(Clone, Copy)]
pub struct Requests {
    /// Other than to Leases.
    pub writes: f64,
    pub throttled: f64,
}

impl Lab {
    pub async fn new(namespace: &str) -> Result<Self> {
        stockman("up --empty", "")?;
        let status: Value = serde_json::from_str(&stockman("status -o json", "")?)?;
        let text = |name: &str| status["manager"][name].as_str().context("no such status");
        Ok(Self {
            store: client("--admin").await?,
            namespace: namespace.to_owned(),
            url: text("url")?.to_owned(),
            https: Self::https()?,
            manager: status["manager"]["pid"].as_i64().context("no pid")?.try_into()?,
        })
    }

    /// A client of the manager, with connections of its own.
    pub fn https() -> Result<reqwest::Client> {
        let status: Value = serde_json::from_str(&stockman("status -o json", "")?)?;
        let file = status["manager"]["caFile"].as_str().context("no caFile")?;
        let ca = reqwest::Certificate::from_pem(&std::fs::read(file)?)?;
        Ok(reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build()?)
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        stockman_store::store_api(&self.store, kind, Some(&self.namespace))
    }

    pub fn machines_path(&self) -> String {
        self.api(Kind::Machine).resource_url().to_owned()
    }

    pub fn apply(&self, kind: Kind, name: &str, spec: Value) -> Result<()> {
        let resource = kind.resource();
        let metadata = json!({ "name": name, "namespace": self.namespace });
        let object = json!({ "apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec });
        stockman("apply -f -", &object.to_string()).map(drop)
    }

    /// Returns the new generation.
    pub async fn edit(&self, kind: Kind, name: &str, spec: Value) -> Result<Option<i64>> {
        let patch = Patch::Merge(json!({ "spec": spec }));
        Ok(self.api(kind).patch(name, &PatchParams::default(), &patch).await?.metadata.generation)
    }

    /// Until the status is about that generation or a later one, and `holds`.
    pub async fn until(
        &self,
        (kind, name, generation): (Kind, &str, Option<i64>),
        holds: impl Fn(&Value) -> bool,
    ) -> Result<()> {
        let holds = |object: Option<&DynamicObject>| {
            let status = object.map_or(&Value::Null, |object| &object.data["status"]);
            status["observedGeneration"].as_i64() >= generation && holds(status)
        };
        let waited = tokio::time::timeout(TIMEOUT, await_condition(self.api(kind), name, holds));
        waited.await.with_context(|| format!("gave up on {kind}/{name}"))??;
        Ok(())
    }

    pub async fn until_ready(&self, kind: Kind, name: &str, generation: Option<i64>) -> Result<()> {
        let is_ready =
            |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        self.until((kind, name, generation), |status| {
            status["conditions"].as_array().is_some_and(|all| all.iter().any(is_ready))
        })
        .await
    }

    /// Until the pool is Ready with it.
    pub async fn change_pool(&self, name: &str, spec: Value) -> Result<()> {
        self.until_ready(Kind::NodePool, name, self.edit(Kind::NodePool, name, spec).await?).await
    }

    pub async fn requests(&self) -> Result<Requests> {
        let text = get(&self.store, "/metrics").await?;
        let metric = "apiserver_request_total";
        let is_write = |line: &str| {
            let mut verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].into_iter();
            verbs.any(|verb| line.contains(&format!("verb=\"{verb}\""))) && !line.contains("leases")
        };
        let writes = sum(&text, metric, is_write);
        ensure!(writes > 0.0, "the store counts no requests");
        Ok(Requests { writes, throttled: sum(&text, metric, |line| line.contains("code=\"429\"")) })
    }

    pub fn peak_mebibytes(&self) -> Result<f64> {
        Ok(Process::new(self.manager)?.status()?.vmhwm.context("no VmHWM")? as f64 / 1024.0)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = Process::new(self.manager)?.stat()?;
        Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
    }

    /// The store lives on.
    pub async fn kill_manager(&self) -> Result<()> {
        kill(Pid::from_raw(self.manager), Signal::SIGKILL)?;
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(())
    }

    pub fn start_manager(&mut self) -> Result<()> {
        self.manager = command()?.arg("serve").stderr(Stdio::null()).spawn()?.id().try_into()?;
        Ok(())
    }

    /// The seconds from a manager's start until it has taken up a resize that was waiting for it.
    pub async fn restart(&mut self, kind: Kind, name: &str, replicas: usize) -> Result<f64> {
        let generation = self.edit(kind, name, json!({ "replicas": replicas })).await?;
        timed(async {
            self.start_manager()?;
            self.until((kind, name, generation), |_| true).await
        })
        .await
    }
}
