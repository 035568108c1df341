//! The CNI plugin that waits at the gate. containerd runs it once a pod has its addresses, and
//! starts none of the pod's containers unless it succeeds. It also maps the pod's hostPorts.

use std::{
    io::{self, Write},
    net::Shutdown,
    os::unix::{fs::PermissionsExt, net::UnixStream},
    process::ExitCode,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use stockman_disk as disk;

use super::{sandboxes::Sandbox, view::ObjectName};
use crate::{layout::Layout, network::host_ports};

/// The first argument with which this program is the plugin.
pub const COMMAND: &str = "cni-plugin";
/// Its type in the network's configuration.
pub const NAME: &str = "stockman-policy";
pub(super) const SOCKET: &str = "/run/stockman-policy/gate.sock";
/// An agent that has exited is back well within this.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_PAUSE: Duration = Duration::from_millis(100);
/// The kubelet gives a sandbox four minutes, and then says less than this plugin can.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);
/// The CNI specification's code for "try again later".
const TRY_AGAIN: u32 = 11;

/// The gate's answer. An error goes into the pod's Events.
pub(super) type Answer = Result<(), String>;

/// Puts a script among the CNI plugins that runs this very agent.
pub(super) fn install(layout: &Layout) -> io::Result<()> {
    let agent = std::env::current_exe()?;
    let agent = agent.to_string_lossy();
    // On `local` the path is a mount, which outlives the host's file that the kernel calls deleted.
    let agent = agent.trim_end_matches(" (deleted)").replace('\'', r"'\''");
    // Only a start needs the running agent, so a pod can always be removed. A sandbox with hostPorts
    // and no file of them has them from the stock plugin.
    let ports = host_ports::DIR;
    let script = format!(
        "#!/bin/sh\n\
         case $CNI_COMMAND in\n\
         ADD) exec '{agent}' {COMMAND} ;;\n\
         DEL) [ -e \"{ports}/$CNI_CONTAINERID\" ] && exec '{agent}' {COMMAND}\n\
         \"${{0%/*}}/portmap\" > /dev/null 2>&1; exit 0 ;;\n\
         VERSION) echo '{{\"cniVersion\": \"1.0.0\", \"supportedVersions\": [\"1.0.0\"]}}' ;;\n\
         *) cat > /dev/null ;;\n\
         esac\n"
    );
    let path = layout.install_dir().join("cni").join(NAME);
    disk::write(&path, script)?;
    fs_err::set_permissions(path, PermissionsExt::from_mode(0o755))
}

/// Carries out the CNI's commands `ADD` and `DEL`.
pub fn main() -> ExitCode {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let sandbox = sandbox(variable("CNI_CONTAINERID"), &variable("CNI_ARGS"));
    let layout = Layout::standard();
    let of_ports = |error| format!("cannot map the pod's hostPorts: {error}");
    let carry_out = || {
        let config: Value =
            serde_json::from_reader(io::stdin()).map_err(|error| error.to_string())?;
        if variable("CNI_COMMAND") == "DEL" {
            return host_ports::remove(&layout, &sandbox.id).map(|()| json!({})).map_err(of_ports);
        }
        let result = add(&layout, &config, &sandbox)
            .map_err(|error| format!("the pod's NetworkPolicies are not in place: {error}"))?;
        host_ports::add(&layout, &sandbox.id, &config).map(|()| result).map_err(of_ports)
    };
    let (output, code) = match carry_out() {
        Ok(result) => (result, ExitCode::SUCCESS),
        Err(message) => {
            (json!({ "cniVersion": "1.0.0", "code": TRY_AGAIN, "msg": message }), ExitCode::FAILURE)
        }
    };
    writeln!(io::stdout(), "{output}").map_or(ExitCode::FAILURE, |()| code)
}

fn sandbox(id: String, arguments: &str) -> Sandbox {
    let argument = |name: &str| {
        let mut pairs = arguments.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    };
    let pod = ObjectName {
        namespace: argument("K8S_POD_NAMESPACE").into(),
        name: argument("K8S_POD_NAME").into(),
    };
    Sandbox { id, pod, uid: argument("K8S_POD_UID").to_owned() }
}

/// Returns the result of the plugins before this one, to which it adds nothing.
pub(super) fn add(layout: &Layout, config: &Value, sandbox: &Sandbox) -> io::Result<Value> {
    let mut gate = connect(layout)?;
    gate.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    gate.write_all(&serde_json::to_vec(sandbox)?)?;
    gate.shutdown(Shutdown::Write)?;
    let answer: Answer = serde_json::from_reader(gate)
        .map_err(|error| io::Error::other(format!("the agent gave no answer: {error}")))?;
    answer.map_err(io::Error::other)?;
    Ok(config["prevResult"].clone())
}

fn connect(layout: &Layout) -> io::Result<UnixStream> {
    let started = Instant::now();
    loop {
        match UnixStream::connect(layout.path(SOCKET)) {
            Ok(gate) => return Ok(gate),
            Err(error) if started.elapsed() > CONNECT_TIMEOUT => {
                return Err(io::Error::other(format!("the agent is not running: {error}")));
            }
            Err(_) => std::thread::sleep(CONNECT_PAUSE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_is_read_from_containerds_arguments() {
        let arguments = "IgnoreUnknown=1;K8S_POD_NAMESPACE=a;K8S_POD_NAME=web;K8S_POD_UID=7";
        let sandbox = sandbox("id".to_owned(), arguments);
        assert_eq!((sandbox.pod.to_string(), sandbox.uid), ("a/web".to_owned(), "7".to_owned()));
    }
}
