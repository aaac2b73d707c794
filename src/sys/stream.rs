//! The loops that move memory for `bench`, in the widest vectors that the processor has.

use std::array;

/// Triad's factor, as in STREAM.
pub const SCALAR: f64 = 3.0;

/// A core keeps more misses in flight when its prefetchers follow several streams, so each array is read in parts.
const STREAMS: usize = 2;
/// Parts that are a power of two apart compete for the same cache sets, which slows Copy and Triad.
const SKEW_LINES: usize = 21;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(64))]
pub struct CacheLine(pub [f64; 8]);

/// The three loops for one instruction set. Only [`Self::available`] makes one, so the processor can run it.
#[derive(Clone, Copy)]
pub struct StreamKernels {
    name: &'static str,
    read: unsafe fn(&[CacheLine]) -> u64,
    copy: unsafe fn(&mut [CacheLine], &[CacheLine]),
    triad: unsafe fn(&mut [CacheLine], &[CacheLine], &[CacheLine]),
}

impl StreamKernels {
    /// The widest first.
    pub fn available() -> Vec<Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx512f").then_some(x86::avx512::KERNELS),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(x86::avx2::KERNELS),
            #[cfg(target_arch = "x86_64")]
            Some(x86::sse2::KERNELS),
            Some(portable::KERNELS),
        ];
        all.into_iter().flatten().collect()
    }

    pub fn best() -> Self {
        Self::available().first().copied().unwrap_or(portable::KERNELS)
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// The wrapping sum of the bits of all numbers.
    pub fn read(self, b: &[CacheLine]) -> u64 {
        // SAFETY: the processor has the instructions, which is all that the function needs.
        unsafe { (self.read)(b) }
    }

    /// `a = b`
    pub fn copy(self, a: &mut [CacheLine], b: &[CacheLine]) {
        assert_eq!(a.len(), b.len());
        // SAFETY: the processor has the instructions, which is all that the function needs.
        unsafe { (self.copy)(a, b) }
    }

    /// `a = b + SCALAR × c`
    pub fn triad(self, a: &mut [CacheLine], b: &[CacheLine], c: &[CacheLine]) {
        assert_eq!([b.len(), c.len()], [a.len(); 2]);
        // SAFETY: the processor has the instructions, which is all that the function needs.
        unsafe { (self.triad)(a, b, c) }
    }
}

/// Visits each index below `lines` once, taking turns between `STREAMS` parts.
#[inline(always)]
fn interleave(lines: usize, mut visit: impl FnMut(usize)) {
    let part = (lines / STREAMS).saturating_sub(SKEW_LINES);
    for index in 0..part {
        for stream in 0..STREAMS {
            visit(stream * part + index);
        }
    }
    (part * STREAMS..lines).for_each(visit);
}

/// Ordinary stores, which may read each line before they overwrite it.
mod portable {
    use super::*;

    pub const KERNELS: StreamKernels = StreamKernels { name: "portable", read, copy, triad };

    fn read(b: &[CacheLine]) -> u64 {
        let mut sums = [0u64; 8];
        interleave(b.len(), |index| sums = array::from_fn(|lane| sums[lane].wrapping_add(b[index].0[lane].to_bits())));
        sums.into_iter().fold(0, u64::wrapping_add)
    }

    fn copy(a: &mut [CacheLine], b: &[CacheLine]) {
        interleave(a.len(), |index| a[index] = b[index]);
    }

    fn triad(a: &mut [CacheLine], b: &[CacheLine], c: &[CacheLine]) {
        interleave(a.len(), |index| a[index].0 = array::from_fn(|lane| b[index].0[lane] + SCALAR * c[index].0[lane]));
    }
}

/// Non-temporal stores, which write a line without reading it first. Non-temporal loads read a tenth faster on Zen 4.
#[cfg(target_arch = "x86_64")]
mod x86 {
    macro_rules! kernels {
        (
            $name:ident, $feature:literal, $vector:ident, $load:ident, $store:ident, $splat:ident,
            $add:ident, $multiply:ident, $as_integers:ident, $add_integers:ident
        ) => {
            pub mod $name {
                use std::arch::x86_64::*;
                use std::{array, mem, ptr};

                use crate::sys::stream::*;

                pub const KERNELS: StreamKernels = StreamKernels { name: stringify!($name), read, copy, triad };

                const PER_LINE: usize = size_of::<CacheLine>() / size_of::<$vector>();

                #[inline]
                #[target_feature(enable = $feature)]
                fn load(line: &CacheLine) -> [$vector; PER_LINE] {
                    let first = ptr::from_ref(line).cast::<$vector>();
                    // SAFETY: each vector is inside the line, which is aligned for it. Any bits are valid numbers.
                    array::from_fn(|index| unsafe { mem::transmute::<_, $vector>($load(first.add(index).cast())) })
                }

                /// The caller must run `_mm_sfence` before the line is accessed again.
                #[inline]
                #[target_feature(enable = $feature)]
                unsafe fn store(line: &mut CacheLine, vectors: [$vector; PER_LINE]) {
                    for (index, vector) in vectors.into_iter().enumerate() {
                        // SAFETY: the vector's place is inside the line, which is aligned for any vector.
                        unsafe { $store(ptr::from_mut(line).cast::<$vector>().add(index).cast(), vector) };
                    }
                }

                #[target_feature(enable = $feature)]
                fn read(b: &[CacheLine]) -> u64 {
                    let mut sums = [$as_integers($splat(0.0)); PER_LINE];
                    interleave(b.len(), |index| {
                        for (sum, vector) in sums.iter_mut().zip(load(&b[index])) {
                            *sum = $add_integers(*sum, $as_integers(vector));
                        }
                    });
                    // SAFETY: both types are 64 bytes of plain numbers.
                    let sums: [u64; 8] = unsafe { mem::transmute(sums) };
                    sums.into_iter().fold(0, u64::wrapping_add)
                }

                #[target_feature(enable = $feature)]
                fn copy(a: &mut [CacheLine], b: &[CacheLine]) {
                    // SAFETY: each line is visited once, and the fence follows.
                    interleave(a.len(), |index| unsafe { store(&mut a[index], load(&b[index])) });
                    _mm_sfence();
                }

                #[target_feature(enable = $feature)]
                fn triad(a: &mut [CacheLine], b: &[CacheLine], c: &[CacheLine]) {
                    interleave(a.len(), |index| {
                        let mut sums = load(&b[index]);
                        for (sum, vector) in sums.iter_mut().zip(load(&c[index])) {
                            *sum = $add(*sum, $multiply($splat(SCALAR), vector));
                        }
                        // SAFETY: each line is visited once, and the fence follows.
                        unsafe { store(&mut a[index], sums) };
                    });
                    _mm_sfence();
                }
            }
        };
    }

    kernels! {
        avx512, "avx512f", __m512d, _mm512_stream_load_si512, _mm512_stream_pd, _mm512_set1_pd,
        _mm512_add_pd, _mm512_mul_pd, _mm512_castpd_si512, _mm512_add_epi64
    }
    kernels! {
        avx2, "avx2", __m256d, _mm256_stream_load_si256, _mm256_stream_pd, _mm256_set1_pd,
        _mm256_add_pd, _mm256_mul_pd, _mm256_castpd_si256, _mm256_add_epi64
    }
    kernels! {
        sse2, "sse2", __m128d, _mm_load_si128, _mm_stream_pd, _mm_set1_pd,
        _mm_add_pd, _mm_mul_pd, _mm_castpd_si128, _mm_add_epi64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_covers_each_line_at_any_length() {
        for kernels in StreamKernels::available() {
            for length in [0, 1, 7, 64, 1027] {
                let array = |factor: usize| {
                    Vec::from_iter(
                        (0..length)
                            .map(|line| CacheLine(array::from_fn(|lane| (factor * (line * 8 + lane + 1)) as f64))),
                    )
                };
                let (mut a, b, c) = (array(0), array(1), array(2));
                let sum = (1..=length * 8).fold(0u64, |sum, number| sum.wrapping_add((number as f64).to_bits()));
                assert_eq!(kernels.read(&b), sum, "{}", kernels.name);
                kernels.copy(&mut a, &b);
                assert_eq!(a, b, "{}", kernels.name);
                kernels.triad(&mut a, &b, &c);
                assert_eq!(a, array(7), "{}", kernels.name);
            }
        }
    }
}
