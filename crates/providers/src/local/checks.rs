//! Tries what a machine needs from the kernel. Trying, unlike looking, also loads modules.

use nix::{
    mount::{MsFlags, mount, umount},
    sched::{CloneFlags, unshare},
};
use rtnetlink::{LinkBridge, LinkVeth};
use stockman_netlink::{self as network, Netlink};

use super::{
    Host, cgroups,
    error::{HelperError, Result},
    helper, root,
};

pub fn check(host: &Host) -> Result<()> {
    cgroups::check(&cgroups::hierarchies()?)?;
    let namespaces = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC;
    let refused = |error: HelperError| HelperError::Namespaces(error.into());
    unshare(namespaces).map_err(|errno| refused(errno.into()))?;
    root::leave_host_mounts().map_err(refused)?;
    check_overlay(host)?;
    helper::block_on(async {
        let netlink = Netlink::open()?;
        for (module, link) in
            [("bridge", LinkBridge::new("a").build()), ("veth", LinkVeth::new("b", "c").build())]
        {
            netlink
                .add_link(link)
                .await
                .map_err(|source| HelperError::NoLinkModule { module, source })?;
        }
        Ok(())
    })?;
    network::nft(&host.programs, &network::masquerade("check", &[host.range.into()])).map_err(
        |error| match error.kind() {
            std::io::ErrorKind::NotFound => error.into(),
            _ => HelperError::NoNat(error),
        },
    )
}

/// containerd's images need overlayfs on the home's own file system.
fn check_overlay(host: &Host) -> Result<()> {
    let existing =
        host.dir.ancestors().find(|folder| folder.exists()).ok_or(HelperError::NoParentFolder)?;
    let scratch = tempfile::tempdir_in(existing)?;
    std::env::set_current_dir(scratch.path())?;
    ["lower", "upper", "work", "merged"].iter().try_for_each(fs_err::create_dir)?;
    let layers = "lowerdir=lower,upperdir=upper,workdir=work";
    mount(Some("overlay"), "merged", Some("overlay"), MsFlags::empty(), Some(layers))
        .map_err(|source| HelperError::NoOverlay { place: existing.to_owned(), source })?;
    umount("merged")?;
    Ok(std::env::set_current_dir("/")?)
}
