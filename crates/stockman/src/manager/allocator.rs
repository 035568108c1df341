//! Keeps glibc's allocator from holding on to what a backup's short-lived threads have freed.

/// By default each core gets eight arenas, and each arena learns to keep buffers as large as a
/// backup's packs. The manager's memory would then grow with the volumes that it backs up.
#[cfg(target_env = "gnu")]
pub fn tune() {
    use nix::libc;
    const LARGEST_KEPT_BYTES: libc::c_int = 512 << 10;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: `mallopt` takes two numbers, and locks what it changes. A refusal keeps the default.
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, cores.try_into().unwrap_or(1));
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGEST_KEPT_BYTES);
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn tune() {}
