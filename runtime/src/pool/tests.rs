use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::workers::AWAKE;
use super::*;

fn runs_each_index_once(pool: &ThreadPool, count: usize) -> bool {
    let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
    pool.for_each(count, &|index| _ = runs[index].fetch_add(1, Relaxed));
    runs.iter().all(|runs| runs.load(Relaxed) == 1)
}

/// Returns only if all the pool's threads run at once.
fn meet(pool: &ThreadPool) {
    let barrier = Barrier::new(pool.threads());
    pool.for_each(pool.threads(), &|_| _ = barrier.wait());
}

#[test]
fn concurrent_and_nested_callers_run_every_index_once() {
    let pool = ThreadPool::new(3);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..500).for_each(|count| assert!(runs_each_index_once(&pool, count))));
        }
    });
    pool.for_each(5, &|count| assert!(runs_each_index_once(&pool, count)));
}

#[test]
fn workers_wake_after_a_panic_and_a_pause() {
    let pool = ThreadPool::new(9);
    assert!(catch_unwind(AssertUnwindSafe(|| pool.for_each(4, &|index| assert_ne!(index, 3)))).is_err());
    thread::sleep(5 * AWAKE);
    meet(&pool);
}

#[test]
#[cfg(unix)]
fn a_forked_child_can_use_the_pool() {
    let pool = ThreadPool::new(2);
    meet(&pool);
    let mut status = -1;
    // SAFETY: the child uses only the pool, and leaves without running the parent's destructors.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                libc::_exit(i32::from(!runs_each_index_once(&pool, 100)))
            }
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
}

#[test]
fn a_second_caller_gets_half_of_the_threads() {
    let pool = ThreadPool::new(6);
    let [has_begun, has_ended] = [(); 2].map(|()| AtomicUsize::new(0));
    thread::scope(|scope| {
        // This job has tasks for all the threads, for as long as the other lasts.
        scope.spawn(|| {
            pool.for_each(60_000, &|_| {
                has_begun.store(1, Relaxed);
                if has_ended.load(Relaxed) == 0 {
                    thread::sleep(Duration::from_micros(20));
                }
            })
        });
        wait_for(Duration::MAX, || has_begun.load(Relaxed) == 1);
        let barrier = Barrier::new(3);
        pool.for_each(3, &|_| _ = barrier.wait());
        has_ended.store(1, Relaxed);
    });
}

/// The child ends at its first system call. It rightly makes one if the machine is so busy that the worker loses its
/// CPU, so one clean attempt among many is proof.
#[test]
#[cfg(target_os = "linux")]
fn a_launch_on_awake_workers_makes_no_system_call() {
    extern "C" fn fail(_: i32) {
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(1) }
    }
    let launch = |pool: &ThreadPool| {
        let arrived = AtomicUsize::new(0);
        pool.for_each(2, &|_| {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 2 {
                std::hint::spin_loop();
            }
        });
    };
    let instruction = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let is = |call: libc::c_long, jump| instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, jump, call as u32);
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        is(libc::SYS_exit_group, 2),
        // Some virtual machines can read the clock only through the kernel.
        is(libc::SYS_clock_gettime, 1),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_TRAP),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let attempt = |_| {
        let mut status = -1;
        // SAFETY: the child uses only a pool of its own, and leaves without running the parent's destructors.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                let pool = ThreadPool::new(2);
                (0..10).for_each(|_| launch(&pool));
                libc::signal(libc::SIGSYS, fail as *const () as libc::sighandler_t);
                let is_filtered = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
                    && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as u64, &raw const program) == 0;
                (0..10).for_each(|_| launch(&pool));
                libc::_exit(if is_filtered { 0 } else { 2 });
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_ne!(libc::WEXITSTATUS(status), 2, "this system has no seccomp filters");
        status == 0
    };
    assert!((0..500).any(attempt));
}
