//! Remembers the node of each page of some processes, so that a trial can move every one back. To move them all to the
//! nodes that they came from would not do: a process may have had a part on each.

use std::collections::BTreeMap;

use super::control::ChangeControl;
use super::error::ChangeError;
use super::migrate::{HUGE_STEP, PageMover};
use super::results::{Migration, NotMovedReason};
use super::writer::Writer;
use crate::collect::process::ProcessFolder;
use crate::ids::{NodeId, NodeSet, ProcessId};

/// The pages of 2 MiB of addresses, which mostly lie on one node.
enum Block {
    OnOne(NodeId),
    /// For each page, its node's number. The kernel has at most 1,024 nodes.
    Mixed(Box<[u16]>),
}

/// By the start of the block.
#[derive(Default)]
struct Homes(BTreeMap<usize, Block>);

impl Homes {
    fn add(&mut self, address: usize, node: NodeId) {
        let block = self.0.entry(address / HUGE_STEP).or_insert(Block::OnOne(node));
        if let Block::OnOne(first) = *block
            && first != node
        {
            *block = Block::Mixed(vec![first.0 as u16; Self::index(HUGE_STEP - 1) + 1].into());
        }
        if let Block::Mixed(nodes) = block {
            nodes[Self::index(address)] = node.0 as u16;
        }
    }

    /// A page that is new goes with its neighbours, if it has any.
    fn of(&self, address: usize) -> Option<NodeId> {
        Some(match self.0.get(&(address / HUGE_STEP))? {
            Block::OnOne(node) => *node,
            Block::Mixed(nodes) => NodeId(nodes[Self::index(address)].into()),
        })
    }

    /// The node that has the most blocks, or one page of them.
    fn main_node<'a>(all: impl Iterator<Item = &'a Self>) -> Option<NodeId> {
        let mut blocks: BTreeMap<NodeId, usize> = BTreeMap::new();
        for node in all.flat_map(|homes| homes.0.keys().filter_map(|block| homes.of(block * HUGE_STEP))) {
            *blocks.entry(node).or_default() += 1;
        }
        blocks.into_iter().max_by_key(|&(_, count)| count).map(|(node, _)| node)
    }

    fn index(address: usize) -> usize {
        address % HUGE_STEP / procfs::page_size() as usize
    }
}

pub struct PageHomes(BTreeMap<ProcessId, Homes>);

fn with_mover(
    id: ProcessId,
    control: &ChangeControl<'_>,
    work: impl FnOnce(&mut PageMover<'_>) -> Result<(), NotMovedReason>,
) -> Result<(), NotMovedReason> {
    let mut proceed = |_| if control.is_cancelled() { Err(NotMovedReason::Cancelled) } else { Ok(()) };
    let Ok(folder) = ProcessFolder::reopen(id) else { return Ok(()) };
    match work(&mut PageMover { folder: &folder, nodes: &NodeSet::default(), shared: false, proceed: &mut proceed }) {
        Err(NotMovedReason::Ended) => Ok(()),
        result => result,
    }
}

impl PageHomes {
    pub fn find(processes: &[ProcessId], control: &ChangeControl<'_>) -> Result<Self, ChangeError> {
        let find = |&id: &ProcessId| {
            let mut homes = Homes::default();
            with_mover(id, control, |mover| mover.locate_all(&mut |address, node| homes.add(address, node))).map_err(
                |reason| {
                    ChangeError::Refused(format!(
                        "the pages of {} cannot be found: {}",
                        id.pid,
                        reason.name_and_message().1
                    ))
                },
            )?;
            Ok((id, homes))
        };
        processes.iter().map(find).collect::<Result<_, _>>().map(Self)
    }
}

impl Writer {
    /// Memory and processes that are new since go to the node that had the most. Like every move, it needs no lock.
    pub fn return_pages(
        &self,
        homes: &PageHomes,
        processes: &[ProcessId],
        control: &ChangeControl<'_>,
    ) -> Result<Migration, ChangeError> {
        self.ensure_enabled()?;
        let mut migration = Migration::default();
        let main_node = Homes::main_node(homes.0.values());
        for &id in processes {
            let own = homes.0.get(&id);
            let main_node = Homes::main_node(own.into_iter()).or(main_node);
            let node_for = |address| own.and_then(|own| own.of(address)).or(main_node);
            let moved = with_mover(id, control, |mover| mover.move_each(&node_for, &mut migration));
            migration.stopped = migration.stopped.take().or(moved.err());
        }
        Ok(migration)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_page_keeps_its_node(nodes in prop::collection::btree_map(0..1500usize, 0..3u32, 0..40)) {
            let (mut homes, page) = (Homes::default(), procfs::page_size() as usize);
            nodes.iter().for_each(|(index, &node)| homes.add(index * page, NodeId(node)));
            prop_assert!(nodes.iter().all(|(index, &node)| homes.of(index * page) == Some(NodeId(node))));
            prop_assert_eq!(homes.of(1 << 40), None);
        }
    }
}
