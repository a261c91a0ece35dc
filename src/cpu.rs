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
