//! Enough stack on any thread.
//!
//! The readers, the compiler and the evaluator recurse as deep as the limits on nesting allow, and kernels keep blocks
//! on the stack. A thread with too little left moves to a spare stack for the length of a call. Any other stays on its
//! own, since runtimes that users' callbacks enter, such as Python's, may check where their stack is.

use std::cell::Cell;
use std::thread::Builder;

use corosensei::stack::{DefaultStack, Stack};
use luffer_hlo::{Result, out_of_memory};

/// What a call may use. At the limits on nesting, an unoptimised build was measured to take 1.2 MiB.
const NEEDED_BYTES: usize = 4 << 20;
/// The size of spare stacks and of Luffer's own threads, where the first of several nested calls leaves the rest room.
const BYTES: usize = 2 * NEEDED_BYTES;

thread_local! {
    /// The stack that the thread is on, once it is known.
    static CURRENT: Cell<Option<Extent>> = const { Cell::new(None) };
    /// Kept between calls. Only the pages that were touched take memory.
    static SPARE: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Default)]
struct Extent {
    low: usize,
    high: usize,
}

/// A thread that needs no spare stack.
pub fn thread_builder(name: impl Into<String>) -> Builder {
    Builder::new().name(name.into()).stack_size(BYTES)
}

/// Runs `body` with at least [`NEEDED_BYTES`] of stack.
#[inline]
pub(crate) fn with_room<T>(body: impl FnOnce() -> T) -> Result<T> {
    let current = CURRENT.get().unwrap_or_else(look_up);
    // A caller on a coroutine's stack is outside the extent, and has no room that is known.
    let here = (&raw const current).addr();
    if (current.low + NEEDED_BYTES..current.high).contains(&here) { Ok(body()) } else { on_spare(body) }
}

fn on_spare<T>(body: impl FnOnce() -> T) -> Result<T> {
    struct Restore(Option<Extent>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }

    // A thread that is ending may have dropped its spare already.
    let mut spare = match SPARE.try_with(Cell::take) {
        Ok(Some(spare)) => spare,
        _ => DefaultStack::new(BYTES).map_err(|_| out_of_memory(BYTES))?,
    };
    let _own = Restore(CURRENT.replace(Some(Extent { low: spare.limit().get(), high: spare.base().get() })));
    let result = corosensei::on_stack(&mut spare, body);
    _ = SPARE.try_with(|kept| kept.set(Some(spare)));
    Ok(result)
}

#[cold]
fn look_up() -> Extent {
    let own = own_extent().unwrap_or_default();
    CURRENT.set(Some(own));
    own
}

#[cfg(target_os = "linux")]
fn own_extent() -> Option<Extent> {
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut low, mut bytes) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they were initialised.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut bytes);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(Extent { low: low.addr(), high: low.addr() + bytes })
}

#[cfg(not(target_os = "linux"))]
fn own_extent() -> Option<Extent> {
    None
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::panic::catch_unwind;

    use super::*;

    /// Takes a MiB at each level, and counts the levels.
    fn descend(levels: usize) -> usize {
        let frame = [1_u8; 1 << 20];
        let below = if levels > 1 { with_room(|| descend(levels - 1)).unwrap() } else { 0 };
        below + usize::from(black_box(&frame)[0])
    }

    #[test]
    fn nested_calls_have_room_on_a_small_thread_even_after_a_panic() {
        let work = || {
            assert!(catch_unwind(|| with_room(|| panic!("on the spare stack"))).is_err());
            with_room(|| descend(20)).unwrap()
        };
        assert_eq!(Builder::new().stack_size(64 << 10).spawn(work).unwrap().join().unwrap(), 20);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_thread_with_room_stays_on_its_own_stack() {
        let has_spare = || with_room(|| {}).map(|()| SPARE.take().is_some());
        assert_eq!(thread_builder("roomy").spawn(has_spare).unwrap().join().unwrap(), Ok(false));
    }
}
