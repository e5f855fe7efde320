//! Turns a stray access into a crash, and a crash or a hang into a report.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use luffer_hlo::Storage;
use memmap2::MmapMut;

/// A multiple of every page size.
const GUARD: usize = 64 << 10;
const TIME_LIMIT_SECONDS: u32 = 300;

/// The end of a buffer that touches a guard page.
#[derive(Clone, Copy)]
pub enum Side {
    Start,
    End,
}

/// Bytes between pages that fault.
pub struct Guarded {
    map: MmapMut,
    bytes: Range<usize>,
}

impl Guarded {
    pub fn new(length: usize, side: Side) -> Self {
        let end = GUARD + length.next_multiple_of(GUARD);
        let mut map = MmapMut::map_anon(end + GUARD).expect("memory is left");
        for guard in [0, end] {
            // SAFETY: the pages belong to the map, and no reference that leaves this type covers them.
            assert_eq!(unsafe { libc::mprotect(map[guard..].as_mut_ptr().cast(), GUARD, libc::PROT_NONE) }, 0);
        }
        let start = if matches!(side, Side::Start) { GUARD } else { end - length };
        Self { map, bytes: start..start + length }
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.map[self.bytes.clone()]
    }
}

impl Storage for Guarded {
    fn bytes(&self) -> &[u8] {
        &self.map[self.bytes.clone()]
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(self.as_mut_slice())
    }
}

/// Runs `body` in a child process, and gives what it wrote and how it ended. This process must have one thread.
pub fn isolated(body: impl FnOnce(&mut dyn Write) -> bool) -> io::Result<(String, ExitStatus)> {
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: no other thread holds a lock that the child could need, and the child never returns from here.
    let child = unsafe {
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                libc::alarm(TIME_LIMIT_SECONDS);
                let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(&mut writer)));
                libc::_exit(i32::from(!passed.unwrap_or(false)))
            }
            child => child,
        }
    };
    drop(writer);
    let mut output = String::new();
    let mut status = 0;
    reader.read_to_string(&mut output)?;
    // SAFETY: `status` is a place for one integer.
    unsafe { libc::waitpid(child, &mut status, 0) };
    Ok((output, ExitStatus::from_raw(status)))
}
