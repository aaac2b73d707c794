//! Maps physical page frames to NUMA nodes, using `/proc/zoneinfo`.

use std::ops::Range;

use crate::ids::NodeId;

/// The frame range and node of each memory zone.
pub struct Zones(Vec<(Range<u64>, NodeId)>);

impl Zones {
    pub fn parse(zoneinfo: &str) -> Self {
        let zone = |text: &str| {
            let number = |key| text.lines().find_map(|line| line.trim().strip_prefix(key))?.trim().parse::<u64>().ok();
            let node = text.split(',').next()?.parse().ok()?;
            let start = number("start_pfn:")?;
            Some((start..start.checked_add(number("spanned")?)?, NodeId(node)))
        };
        Self(zoneinfo.split("Node ").filter_map(zone).collect())
    }

    /// The node of a frame, or `None` if no zone contains it or the zones of two nodes overlap there.
    pub fn node_of(&self, frame: u64) -> Option<NodeId> {
        let mut nodes = self.0.iter().filter(|(frames, _)| frames.contains(&frame)).map(|&(_, node)| node);
        let first = nodes.next()?;
        nodes.all(|node| node == first).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_belongs_to_the_one_node_whose_zone_spans_it() {
        let zones = Zones::parse(
            "Node 0, zone   DMA32\n  pages free 7\n        spanned  100\n  start_pfn:           16\n\
             Node 0, zone  Movable\n        spanned  0\n\
             Node 12, zone  Normal\n        spanned  100\n  start_pfn:           110\n",
        );
        let nodes = [15, 16, 112, 116, 210].map(|frame| zones.node_of(frame).map(|node| node.0));
        assert_eq!(nodes, [None, Some(0), None, Some(12), None]);
    }
}
