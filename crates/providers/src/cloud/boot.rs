//! What turns a stock Debian or Ubuntu server into a machine: files, and user data that holds them.

use serde_json::json;
use stockman_api::agent::{self, UserData};

const UNIT: &str = "\
[Unit]
Description=Stockman's agent
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=/opt/stockman/stockman agent
Restart=always
RestartSec=1
# What it supervises outlives it.
KillMode=process
Delegate=yes
TasksMax=infinity
LimitNOFILE=1048576
StandardOutput=append:/var/log/stockman/agent.log

[Install]
WantedBy=multi-user.target
";

/// It takes the program's URL as its argument, so no text of a user's is ever part of a script.
const INSTALL: &str = r#"#!/bin/sh
set -eu
refuse() { echo "Stockman cannot run here: $1" >&2; exit 1; }
[ "$(uname -m)" = x86_64 ] || refuse "this machine is $(uname -m); use an image and a machine type for x86-64"
command -v curl > /dev/null || refuse "the image has no curl; use one that has"
mkdir -p /opt/stockman /var/log/stockman
until curl --fail --silent --show-error --noproxy '*' --cacert /etc/stockman/manager-ca.crt \
    --connect-timeout 10 --speed-limit 1000 --output /opt/stockman/download "$1"; do
  sleep 5
done
chmod 755 /opt/stockman/download
/opt/stockman/download --version || refuse "the image is older than the system that built the manager; use a newer one"
mv /opt/stockman/download /opt/stockman/stockman
systemctl enable --now --no-block stockman-agent.service
"#;

pub const INSTALLER: &str = "/etc/stockman/install";
pub const UNIT_FILE: &str = "/etc/systemd/system/stockman-agent.service";

/// Each with its path, its permissions and its content.
pub fn files(data: &UserData) -> [(&'static str, &'static str, String); 4] {
    [
        (agent::USER_DATA_FILE, "0600", json!(data).to_string()),
        ("/etc/stockman/manager-ca.crt", "0644", data.manager_ca.clone()),
        (INSTALLER, "0755", INSTALL.to_owned()),
        (UNIT_FILE, "0644", UNIT.to_owned()),
    ]
}

pub fn program_url(data: &UserData) -> String {
    format!("{}{}", data.manager_url, agent::PROGRAM)
}

/// JSON, which is YAML too, and in which text cannot end early.
pub fn user_data(data: &UserData) -> String {
    let file = |(path, permissions, content)| json!({ "path": path, "permissions": permissions, "content": content });
    let settings = json!({
        "hostname": data.machine.name,
        "write_files": files(data).map(file),
        "runcmd": [[INSTALLER, program_url(data)]],
    });
    format!("#cloud-config\n{settings}\n")
}
