//! What runs on a host. A host with another's mark is left alone, whatever any store says.

use std::collections::BTreeSet;

use stockman_api::{Fault, agent::UserData};

use crate::{Result, cloud::boot};

/// All that a machine writes. Each must be empty for a host to be claimed, so cleaning loses
/// nothing that was there before.
const FOLDERS: &str = "/etc/cni /etc/kubernetes /etc/stockman /opt/cni /opt/stockman /var/lib/cni \
    /var/lib/containerd /var/lib/etcd /var/lib/kubelet /var/lib/stockman /var/log/containers \
    /var/log/pods /var/log/stockman";

const PROLOGUE: &str = r#"
mark=/etc/stockman-owner leaving=/etc/stockman-leaving
umask 022
exec 9> /run/stockman-host.lock
flock --wait 60 9
state() {
  if [ -e $mark ]; then
    [ "$(cat $mark)" = "$owner" ] && echo ours || echo "it belongs to $(cat $mark), says $mark"
    return
  fi
  for folder in $folders; do
    if [ -e $folder ] && ls -A $folder/ | grep -qvx lost+found; then echo "$folder is not empty, so something else uses it"; return; fi
  done
  for program in curl systemctl timeout; do
    command -v $program > /dev/null || { echo "it lacks $program"; return; }
  done
  [ "$(uname -m)" = "$architecture" ] && echo free || echo "it is no $architecture machine"
}
put_mark() { printf %s "$1" > $mark.new; sync $mark.new; mv $mark.new $mark; }
"#;

/// It reboots first. That ends every process, mount, link and rule, whoever made them.
const RELEASE: &str = r#"
[ "$(state)" = ours ] || exit 0
boot=$(cat /proc/sys/kernel/random/boot_id)
if [ ! -s $leaving ]; then
  systemctl disable stockman-agent.service >&2 || true
  rm -f "$unit"
  echo "$boot" > $leaving
  sync $leaving /etc/systemd/system
fi
if [ "$(cat $leaving)" = "$boot" ]; then
  systemctl --no-block reboot >&2
  echo rebooting
  exit 0
fi
for folder in $folders; do
  [ -e $folder ] || continue
  find $folder/ -xdev -mindepth 1 ! -name lost+found -delete
  rmdir $folder 2> /dev/null || true
done
[ ! -e /root/.ssh/authorized_keys ] || sed -i '/ stockman-managed$/d' /root/.ssh/authorized_keys
rm -f /etc/systemd/logind.conf.d/99-kubelet.conf
if grep -qs ' # stockman$' /etc/hosts; then sed -i '/ # stockman$/d' /etc/hosts; fi
touch /etc/stockman-used
rm $leaving
rm $mark
"#;

/// What [`state`] and [`join`] print.
#[derive(Debug, PartialEq)]
pub enum HostState {
    Free,
    Ours,
    /// With the reason, in words.
    Unusable(String),
}

impl HostState {
    pub fn read(output: &str) -> Self {
        match output.trim() {
            "free" => Self::Free,
            "ours" => Self::Ours,
            reason => Self::Unusable(reason.to_owned()),
        }
    }
}

pub const REBOOTING: &str = "rebooting";

fn word(text: &str) -> Result<String> {
    shlex::try_quote(text)
        .map(Into::into)
        .map_err(|_| Fault::invalid("a name holds a NUL character"))
}

fn script(owner: &str, body: &str) -> Result<String> {
    let owner = word(owner)?;
    let unit = boot::UNIT_FILE;
    let architecture = std::env::consts::ARCH;
    Ok(format!(
        "owner={owner} unit={unit} architecture={architecture} folders='{FOLDERS}'{PROLOGUE}{body}"
    ))
}

/// Prints the host's [`HostState`], and changes nothing.
pub fn state(owner: &str) -> Result<String> {
    script(owner, "state")
}

/// Marks a free host, and installs the agent on it. Prints its [`HostState`], which is never `Free`.
pub fn join(owner: &str, data: &UserData) -> Result<String> {
    let mut body = r#"[ "$(state)" != free ] || put_mark "$owner"
        [ "$(state)" = ours ] || { state; exit 0; }
        [ ! -e $leaving ]
        umask 077
    "#
    .to_owned();
    let files = boot::files(data);
    for folder in files
        .iter()
        .filter_map(|(path, ..)| Some(path.rsplit_once('/')?.0))
        .collect::<BTreeSet<_>>()
    {
        body += &format!("mkdir -p -m 755 {folder}\n");
    }
    for (path, permissions, content) in files {
        body += &format!(
            "printf %s {} > {path}.new; chmod {permissions} {path}.new; mv {path}.new {path}\n",
            word(&content)?
        );
    }
    body += &format!(
        "umask 022\ntimeout 200 {} {} >&2 9>&-\necho ours",
        boot::INSTALLER,
        word(&boot::program_url(data))?
    );
    script(owner, &body)
}

/// Prints [`REBOOTING`] until it has to be run no more.
pub fn release(owner: &str) -> Result<String> {
    script(owner, RELEASE)
}

pub fn reboot(owner: &str) -> Result<String> {
    script(owner, r#"[ "$(state)" = ours ] || { state >&2; exit 1; }; systemctl --no-block reboot"#)
}

pub fn stop(owner: &str) -> Result<String> {
    let body = r#"[ "$(state)" = ours ] || { state >&2; exit 1; }
        systemctl disable stockman-agent.service >&2
        systemctl --no-block reboot"#;
    script(owner, body)
}

pub fn retag(owner: &str, next: &str) -> Result<String> {
    script(owner, &format!(r#"[ "$(state)" != ours ] || put_mark {}"#, word(next)?))
}

/// Prints whose the host is, or nothing.
pub const MARK: &str = "cat /etc/stockman-owner 2> /dev/null || true";

/// Prints [`UNUSED`] unless the file that a release leaves is there. That shows an installer which
/// did not run, or left the disk as it was.
pub const USED: &str = "[ -e /etc/stockman-used ] || echo unused";
pub const UNUSED: &str = "unused";

pub const CONSOLE: &str = "tail -c 60000 /var/log/stockman/agent.log";
