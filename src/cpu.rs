//! The instructions that have no portable name.

#![allow(unsafe_code)]

/// Starts fetching the cache line at any address, valid or not.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// The time stamp counter, where reading it in line is possible.
#[inline(always)]
pub(crate) fn time_stamp() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it touches no memory.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Lays the code around it out of line, so that calls which skip it take no jump.
#[cold]
#[inline(always)]
pub(crate) fn cold_path() {}

/// One bit for each of the word's bytes that equals this one, lowest first.
#[inline(always)]
pub(crate) fn equal_bytes(word: u64, byte: u8) -> u8 {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: the target has these instructions, and they touch no memory.
    return unsafe {
        use std::arch::x86_64::{
            _mm_cmpeq_epi8, _mm_cvtsi64_si128, _mm_movemask_epi8, _mm_set1_epi8,
        };
        _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_cvtsi64_si128(word as i64), _mm_set1_epi8(byte as i8)))
            as u8
    };
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    {
        const EACH: u64 = u64::MAX / 0xFF;
        let differences = word ^ (EACH * u64::from(byte));
        let is_zero = !(((differences & (EACH * 0x7F)) + EACH * 0x7F) | differences) & (EACH << 7);
        ((is_zero >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    }
}

#[cfg(not(millpond_loom))]
#[test]
fn equal_bytes_are_found_exactly() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..10_000 {
        let mut byte = || [0, 1, 0x7F, 0x80, 0x81, 0xFF][random.usize(..6)];
        let (bytes, wanted): ([u8; 8], u8) = (std::array::from_fn(|_| byte()), byte());
        let expected =
            (0..8).filter(|&index| bytes[index] == wanted).map(|index| 1 << index).sum::<u8>();
        assert_eq!(equal_bytes(u64::from_le_bytes(bytes), wanted), expected);
    }
}
