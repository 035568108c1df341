//! The sysctls that make a machine forward packets.
//!
//! They belong to the network namespace of the caller, and not to the host.

use std::{io, path::Path};

pub fn enable_routing() -> io::Result<()> {
    enable_routing_under(Path::new("/"))
}

/// `root` is the folder that holds `proc`.
pub fn enable_routing_under(root: &Path) -> io::Result<()> {
    let ipv4 = root.join("proc/sys/net/ipv4");
    fs_err::write(ipv4.join("ip_forward"), "1")?;
    // Between subnets, a request may come through VXLAN and its reply leave without it.
    fs_err::write(ipv4.join("conf/all/rp_filter"), "2")
}

/// `root` is the folder that holds `proc`.
pub fn enable_ipv6_routing_under(root: &Path) -> io::Result<()> {
    let links = root.join("proc/sys/net/ipv6/conf");
    // A host that forwards would otherwise drop the routes that its router announced.
    for link in fs_err::read_dir(&links)? {
        let link = link?;
        let name = link.file_name();
        // A pod must not be able to announce routes, and new links start from `default`.
        let leads_to_pods = name == "default" || name.as_encoded_bytes().starts_with(b"veth");
        let accept_ra = link.path().join("accept_ra");
        let accepts = std::fs::read_to_string(&accept_ra).is_ok_and(|value| value.trim() == "1");
        if accepts && !leads_to_pods {
            fs_err::write(accept_ra, "2")?;
        }
    }
    fs_err::write(links.join("all/forwarding"), "1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv4_is_forwarded_with_a_loose_check_of_the_way_back() {
        let root = tempfile::tempdir().unwrap();
        let ipv4 = root.path().join("proc/sys/net/ipv4");
        fs_err::create_dir_all(ipv4.join("conf/all")).unwrap();
        enable_routing_under(root.path()).unwrap();
        assert_eq!(fs_err::read_to_string(ipv4.join("ip_forward")).unwrap(), "1");
        assert_eq!(fs_err::read_to_string(ipv4.join("conf/all/rp_filter")).unwrap(), "2");
    }

    #[test]
    fn only_uplinks_that_heeded_their_router_go_on_doing_so() {
        let root = tempfile::tempdir().unwrap();
        let links = root.path().join("proc/sys/net/ipv6/conf");
        let before = [("all", "0\n"), ("default", "1\n"), ("veth12", "1\n"), ("eth0", "1\n")];
        for (link, value) in before {
            fs_err::create_dir_all(links.join(link)).unwrap();
            fs_err::write(links.join(link).join("accept_ra"), value).unwrap();
        }
        enable_ipv6_routing_under(root.path()).unwrap();
        let read = |link, name| fs_err::read_to_string(links.join(link).join(name)).unwrap();
        assert_eq!(before.map(|(link, _)| read(link, "accept_ra")), ["0\n", "1\n", "1\n", "2"]);
        assert_eq!(read("all", "forwarding"), "1");
    }
}
