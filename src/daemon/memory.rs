//! Keeping an idle daemon small.

/// Huge pages suit a short command. In a daemon, each would be held by the few bytes of it that stay in use.
pub fn prefer_small_pages() {
    // SAFETY: it takes no pointer, and only changes how later pages are mapped.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize);
    }
}

fn collect() {
    // SAFETY: it takes no pointer, and touches only memory that has been freed.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

/// The allocator keeps what threads have freed for as long as they are idle.
pub fn release() {
    rayon::broadcast(|_| collect());
    collect();
}
