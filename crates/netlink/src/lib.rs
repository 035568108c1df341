//! Links, addresses, routes and nftables rules, for the agent and the `local` provider.

mod conntrack;
mod forwarding;
mod nftables;
mod offload;
mod routing;

pub use conntrack::forget_udp_flows;
pub use forwarding::{enable_ipv6_routing_under, enable_routing, enable_routing_under};
pub use nftables::{masquerade, nft, nft_under};
pub use offload::compute_checksums_in_software;
pub use routing::{Link, Netlink, hardware_address};
