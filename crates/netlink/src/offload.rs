//! Turns off what a link leaves to the network card.

use std::{io, os::fd::AsRawFd};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{AddressFamily, SockFlag, SockType, socket},
};

const SET_TRANSMIT_CHECKSUMS: u32 = 0x17;

/// Does what `ethtool --offload LINK tx off` does.
pub fn compute_checksums_in_software(link: &str) -> io::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (place, byte) in ifr_name.iter_mut().zip(link.bytes().take(libc::IFNAMSIZ - 1)) {
        *place = byte as libc::c_char;
    }
    let mut argument = [SET_TRANSMIT_CHECKSUMS, 0];
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: argument.as_mut_ptr().cast() };
    let mut request = libc::ifreq { ifr_name, ifr_ifru };
    let any = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: the kernel touches only the request and the two numbers, which outlive the call.
    #[allow(unsafe_code)]
    Errno::result(unsafe {
        libc::ioctl(any.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request)
    })?;
    Ok(())
}
