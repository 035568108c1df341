//! The address ranges of a cluster's foundation, and how they are divided among its nodes.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use crate::{Foundation, Range, first_of_each};

impl Foundation {
    pub fn pod_ranges(&self) -> Vec<Range> {
        [&[self.pods.into()], &self.more_pods[..]].concat()
    }

    pub fn service_ranges(&self) -> Vec<Range> {
        [&[self.services.into()], &self.more_services[..]].concat()
    }

    pub fn is_dual_stack(&self) -> bool {
        self.more_pods.iter().any(Range::is_ipv6)
    }

    /// How many pods a node has addresses for, on the built-in network.
    pub fn pod_addresses_of_a_node(&self) -> u32 {
        let ipv4 = self.pod_ranges().into_iter().filter(|range| !range.is_ipv6());
        let narrowest = ipv4.map(|range| range.node_prefix()).max().unwrap_or(24);
        // No pod gets the range's first or last address, or the gateway's.
        (1_u32 << (32 - narrowest)).saturating_sub(3)
    }

    /// Kubernetes' allocator takes one range a family. With more, the manager does its job.
    pub fn has_several_pod_ranges(&self) -> bool {
        self.more_pods.len() > usize::from(self.is_dual_stack())
    }

    /// A new node's part of each family. `taken` holds the first addresses of the others'.
    pub fn free_pod_ranges(&self, taken: &BTreeSet<IpAddr>) -> Option<Vec<IpNet>> {
        let all = self.pod_ranges();
        let free = |first: &Range| {
            let family = all.iter().filter(|own| own.is_ipv6() == first.is_ipv6());
            let mut parts = family.flat_map(|own| own.subnets(own.node_prefix())).flatten();
            parts.find(|part| !taken.contains(&part.network()))
        };
        first_of_each(&all).iter().map(free).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_fill_one_range_and_then_the_next() {
        let all = r#"{"version": "1.34.3", "pods": "10.1.0.0/24", "services": "10.96.0.0/16", "morePods": ["fd00::/112", "10.2.0.0/24"]}"#;
        let (foundation, mut taken) =
            (serde_json::from_str::<Foundation>(all).unwrap(), BTreeSet::new());
        let mut given = Vec::new();
        while let Some(parts) = foundation.free_pod_ranges(&taken) {
            taken.extend(parts.iter().map(IpNet::network));
            given.push(format!("{parts:?}"));
        }
        assert_eq!((given.len(), &*given[16]), (32, "[10.2.0.0/28, fd00::1000/120]"));
    }
}
