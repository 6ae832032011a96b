//! Giving freed memory back to the system, which the allocator does not do for threads that have gone idle.

fn collect() {
    // SAFETY: it takes no pointer, and touches only memory that has been freed.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

pub fn release() {
    rayon::broadcast(|_| collect());
    collect();
}
