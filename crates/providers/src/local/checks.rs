//! Tries what a machine needs from the kernel. Trying, unlike looking, also loads modules.

use anyhow::{Context, Result, anyhow};
use nix::{
    mount::{MsFlags, umount},
    sched::{CloneFlags, unshare},
};
use rtnetlink::{LinkBridge, LinkVeth};
use stockman_netlink::{self as network, Netlink};

use super::{Host, cgroups, helper, root};

pub fn check(host: &Host) -> Result<()> {
    cgroups::check(&cgroups::hierarchies()?)?;
    let namespaces = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC;
    let refused = "cannot make namespaces; in a container, run it privileged";
    unshare(namespaces).context(refused)?;
    root::leave_host_mounts().context(refused)?;
    check_overlay(host)?;
    helper::block_on(async {
        let netlink = Netlink::open()?;
        for (module, link) in
            [("bridge", LinkBridge::new("a").build()), ("veth", LinkVeth::new("b", "c").build())]
        {
            let added = netlink.add_link(link).await;
            added.map_err(|error| {
                anyhow!("the kernel cannot make a {module} link ({error}); run `modprobe {module}`")
            })?;
        }
        Ok(())
    })?;
    network::nft(&host.programs, &network::masquerade("check", &[host.range.into()])).map_err(
        |error| match error.kind() {
            std::io::ErrorKind::NotFound => error.into(),
            _ => anyhow!("the kernel cannot do NAT ({error}); run `modprobe nf_tables nft_masq`"),
        },
    )
}

/// containerd's images need overlayfs on the home's own file system.
fn check_overlay(host: &Host) -> Result<()> {
    let existing =
        host.dir.ancestors().find(|folder| folder.exists()).context("the home has no parent")?;
    let scratch = tempfile::tempdir_in(existing)?;
    std::env::set_current_dir(scratch.path())?;
    ["lower", "upper", "work", "merged"].iter().try_for_each(fs_err::create_dir)?;
    let layers = "lowerdir=lower,upperdir=upper,workdir=work";
    root::mount("overlay", "merged".as_ref(), Some("overlay"), MsFlags::empty(), layers).map_err(|error| {
        let (place, cause) = (existing.display(), error.root_cause());
        anyhow!("overlayfs does not work in {place} ({cause}); run `modprobe overlay`, or put --home on ext4, XFS or Btrfs")
    })?;
    umount("merged")?;
    Ok(std::env::set_current_dir("/")?)
}
