//! Settings of the C library's allocator, which only a program may choose and a library may not.

/// The compiler frees and allocates the same memory many times over. Each trip to the system costs page faults.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, megabytes) in [(libc::M_TOP_PAD, 4), (libc::M_MMAP_THRESHOLD, 16), (libc::M_TRIM_THRESHOLD, 32)] {
        // SAFETY: these only tune when `malloc` asks the system for memory, and may be set at any time.
        unsafe { libc::mallopt(setting, megabytes << 20) };
    }
}
