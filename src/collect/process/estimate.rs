//! Estimates the NUMA placement of a very large process by sampling its addresses, and detects unreliable results.
//!
//! Each round samples the regions in proportion to their expected resident bytes, so an untouched reservation of
//! terabytes soon gets almost no samples. A round is accepted only if its standard error is small and its total matches
//! the resident size, which shows that the sample missed no significant pages.

use std::collections::BTreeMap;

use super::maps::Region;
use super::ownership::FileKind;
use super::segments::PagesByMapping;
use crate::ids::NodeId;
use crate::sample::NodePages;

/// The number of addresses sampled in each round. Sampling stops at the first round that is accepted.
const ROUNDS: [usize; 3] = [4096, 8192, 32_768];
/// The limit on the standard error of a node's share or the total: a quarter of the documented 3 percentage points.
const MAX_STANDARD_ERROR: f64 = 0.0075;
/// How far the estimated total may differ from the resident size, as a fraction of it.
const MAX_UNEXPLAINED: f64 = 0.02;

/// Checking whether a page is shared takes a system call, so one result is reused for this many adjacent samples.
const SHARING_STRIDE: usize = 16;

/// How many addresses of a region have been sampled so far, and how many of them were resident.
#[derive(Clone, Copy, Default)]
struct RegionSamples {
    tries: f64,
    hits: f64,
}

/// One sampled address.
struct PageProbe {
    region: usize,
    address: usize,
    /// The number of bytes that this sample represents.
    weight: f64,
}

/// The estimated pages per node and those of shared memory, or `None` if no round is accepted or `nodes_of` fails. `nodes_of` returns the node of
/// each address that is resident.
pub fn estimate(
    regions: &[Region],
    resident_bytes: u64,
    mut nodes_of: impl FnMut(&[usize]) -> Option<Vec<Option<NodeId>>>,
    is_shared: impl Fn(usize) -> bool,
) -> Option<(BTreeMap<NodeId, NodePages>, PagesByMapping)> {
    let resident = resident_bytes as f64;
    let mut samples = vec![RegionSamples::default(); regions.len()];
    for count in ROUNDS {
        let probes = pick_probes(regions, &samples, resident, count);
        let nodes = nodes_of(&probes.iter().map(|probe| probe.address).collect::<Vec<_>>())?;
        let mut pages: BTreeMap<NodeId, NodePages> = BTreeMap::new();
        let mut shared = PagesByMapping::new();
        let mut sharing = (usize::MAX, false);
        for (index, (probe, node)) in probes.iter().zip(&nodes).enumerate() {
            samples[probe.region].tries += 1.0;
            if let Some(node) = node {
                samples[probe.region].hits += 1.0;
                if sharing.0 != probe.region || index % SHARING_STRIDE == 0 {
                    sharing = (probe.region, is_shared(probe.address));
                }
                let sum = pages.entry(*node).or_default();
                let region = &regions[probe.region];
                *sum = sum.plus(pages_of(region, probe.weight as u64, sharing.1));
                if region.segment.is_some() {
                    *shared.entry(region.range.start).or_default().entry(*node).or_default() += probe.weight as u64;
                }
            }
        }
        let total: f64 = pages.values().map(|pages| pages.total() as f64).sum();
        let is_precise =
            |counts: &dyn Fn(NodeId) -> bool| standard_error(&probes, &nodes, counts) <= MAX_STANDARD_ERROR * resident;
        let matches_resident = (total - resident).abs() < MAX_UNEXPLAINED * resident;
        if matches_resident && is_precise(&|_| true) && pages.keys().all(|&node| is_precise(&|other| other == node)) {
            return Some((pages, shared));
        }
    }
    None
}

/// Picks a stratified sample: concatenates the regions, each scaled to its expected resident bytes, and takes one
/// address from each of `count` equal intervals.
fn pick_probes(regions: &[Region], samples: &[RegionSamples], resident: f64, count: usize) -> Vec<PageProbe> {
    let expected = |(region, samples): (&Region, &RegionSamples)| {
        let size = region.range.len() as f64;
        let prior = (resident / size).min(1.0) * if region.is_accessible { 1.0 } else { 0.01 };
        (size * (samples.hits + prior) / (samples.tries + 1.0)).min(resident)
    };
    let lengths: Vec<f64> = regions.iter().zip(samples).map(expected).collect();
    let interval = lengths.iter().sum::<f64>() / count as f64;
    let (mut region, mut start) = (0, 0.0);
    let probe = |index: usize| {
        let point = (index as f64 + jitter(index + count)) * interval;
        while start + lengths.get(region)? <= point {
            start += lengths[region];
            region += 1;
        }
        let range = &regions[region].range;
        let length = lengths[region];
        let offset = ((point - start) / length * range.len() as f64) as usize;
        Some(PageProbe {
            region,
            address: range.start + offset.min(range.len() - 1),
            weight: interval * range.len() as f64 / length,
        })
    };
    (0..count).map_while(probe).collect()
}

/// A pseudo-random number between 0 and 1 (SplitMix64). Evenly spaced samples would alias with interleaved pages.
fn jitter(index: usize) -> f64 {
    let mut bits = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// The standard error of the bytes on the nodes that `counts` accepts, from the differences of adjacent samples. When
/// pages are in long runs, adjacent samples rarely differ and the estimate is accurate.
fn standard_error(probes: &[PageProbe], nodes: &[Option<NodeId>], counts: &dyn Fn(NodeId) -> bool) -> f64 {
    let values: Vec<f64> = probes
        .iter()
        .zip(nodes)
        .map(|(probe, node)| if node.is_some_and(counts) { probe.weight } else { 0.0 })
        .collect();
    (values.array_windows().map(|[left, right]| (left - right).powi(2)).sum::<f64>() / 2.0).sqrt()
}

fn pages_of(region: &Region, bytes: u64, is_shared: bool) -> NodePages {
    let own = match region.file {
        Some(FileKind::Code) => 0,
        Some(FileKind::Data) if is_shared => 0,
        _ => bytes,
    };
    let shared = if is_shared { own } else { 0 };
    let gigantic = if region.has_gigantic_pages() { bytes } else { 0 };
    NodePages { own, shared, gigantic, ..region.category.pages(bytes) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::collect::process::MappingKind;
    use crate::testing::seeded;

    const GIB: usize = 1 << 30;
    const TIB: usize = 1 << 40;

    /// A region whose every `stride`th page is resident up to `touched` bytes, interleaved over `nodes` by `run` pages.
    #[derive(Clone, Debug)]
    struct FakeRegion {
        size: usize,
        touched: usize,
        stride: usize,
        nodes: Vec<u32>,
        run: usize,
    }

    fn dense(size: usize, touched: usize, node: u32) -> FakeRegion {
        FakeRegion { size, touched, stride: 1, nodes: vec![node], run: 1 }
    }

    /// The largest error on any node in percentage points, and the number of addresses sampled.
    fn worst_error(fakes: &[FakeRegion]) -> (Option<f64>, usize) {
        let region = |(index, fake): (usize, &FakeRegion)| {
            let start = index * 2 * TIB;
            Region {
                range: start..start + fake.size,
                is_accessible: true,
                category: MappingKind::Private,
                file: None,
                segment: None,
            }
        };
        let mut truth = [0.0; 4];
        for FakeRegion { touched, stride, nodes, .. } in fakes {
            nodes.iter().for_each(|&node| truth[node as usize] += (touched / stride / nodes.len()) as f64);
        }
        let node_of = |&address: &usize| {
            let (FakeRegion { touched, stride, nodes, run, .. }, page) =
                (&fakes[address / (2 * TIB)], address % (2 * TIB) / 4096);
            (page * 4096 < *touched && page % stride == 0).then(|| NodeId(nodes[page / stride / run % nodes.len()]))
        };
        let (resident, mut sampled) = (truth.iter().sum::<f64>(), 0);
        let pages = estimate(
            &fakes.iter().enumerate().map(region).collect::<Vec<_>>(),
            resident as u64,
            |addresses| {
                sampled += addresses.len();
                Some(addresses.iter().map(node_of).collect())
            },
            |_| false,
        );
        let worst = |pages: BTreeMap<NodeId, NodePages>| {
            let on = |node: usize| pages.get(&NodeId(node as u32)).map_or(0.0, |pages| pages.total() as f64);
            (0..4).map(|node| (on(node) - truth[node]).abs() / resident * 100.0).fold(0.0, f64::max)
        };
        (pages.map(|(pages, _)| worst(pages)), sampled)
    }

    #[test]
    fn an_untouched_terabyte_and_a_half_used_heap_cost_one_round() {
        let (points, sampled) =
            worst_error(&[dense(TIB, 0, 0), dense(9 * GIB, 9 * GIB, 0), dense(8 * GIB, 3 * GIB, 3)]);
        assert!(points.unwrap() < 0.5 && sampled == 4096, "{points:?} {sampled}");
    }

    #[test]
    fn sparse_pages_in_a_huge_reservation_give_no_estimate() {
        let scattered = FakeRegion { stride: 1024, ..dense(TIB, TIB, 1) };
        assert_eq!(worst_error(&[dense(9 * GIB, 9 * GIB, 0), scattered]).0, None);
    }

    #[test]
    fn interleaved_pages_do_not_bias_the_estimate() {
        let (points, _) = worst_error(&[FakeRegion { nodes: vec![0, 1, 2, 3], ..dense(16 * GIB, 16 * GIB, 0) }]);
        assert!(points.unwrap() < 3.0);
    }

    fn any_region() -> impl Strategy<Value = FakeRegion> {
        let (size, stride) =
            (prop::sample::select(vec![GIB, 7 * GIB, 60 * GIB, TIB]), prop::sample::select(vec![1, 1, 2, 9, 700]));
        (size, 0..=8usize, stride, prop::collection::vec(0..4u32, 1..4), prop::sample::select(vec![1, 8])).prop_map(
            |(size, eighths, stride, nodes, run)| FakeRegion { size, touched: size / 8 * eighths, stride, nodes, run },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

        #[test]
        fn every_estimate_is_within_3_percentage_points(fakes in prop::collection::vec(any_region(), 1..5)) {
            prop_assert!(worst_error(&fakes).0.is_none_or(|points| points <= 3.0));
        }
    }
}
