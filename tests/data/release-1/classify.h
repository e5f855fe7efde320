/* Written by Luffer for x86_64-unknown-linux-gnu (avx2, baseline). */

#include <stddef.h>

/* The headers of all releases share this part, so it never changes. What they add has a guard of its own. */
#ifndef LUFFER_AOT_COMMON
#define LUFFER_AOT_COMMON

/* What a run returns. */
#define LUFFER_RUN_OK 0
#define LUFFER_RUN_UNSUPPORTED_CPU 3
#define LUFFER_RUN_NO_WORKSPACE 4

/* The most stack that a run uses, on the calling thread and on each other. */
#define LUFFER_RUN_STACK_BYTES (640 * 1024)

#ifdef __cplusplus
extern "C" {
#endif

typedef void (*luffer_task)(const void *arguments, size_t index);

/* The caller's threads. `parallel_for` must call `task(arguments, index)` once for each index below `count`, in any
 * order and on any threads, and return when all those calls have. */
typedef struct luffer_threads {
    void *context;
    void (*parallel_for)(void *context, luffer_task task, const void *arguments, size_t count);
} luffer_threads;

#ifdef __cplusplus
}
#endif
#endif

/* Define LUFFER_PTHREADS before including this file for a small pool, which serves one run at a time:
 *
 *     luffer_pool pool;
 *     const luffer_threads *threads = luffer_pool_start(&pool, 4);
 *     ...
 *     luffer_pool_stop(&pool);
 */
#if defined(LUFFER_PTHREADS) && !defined(LUFFER_POOL_MOST_THREADS)
#define LUFFER_POOL_MOST_THREADS 256

#include <pthread.h>
#include <sched.h>
#include <stdint.h>

/* Each thread is dealt adjacent tasks, so that it finds in its cache what it wrote for the last kernel. It takes from
 * the front of its own share, and then from the back of the others'. */
typedef struct luffer_share {
    /* The first index that is left, and above it the end. */
    uint64_t range;
    luffer_task task;
    const void *arguments;
    struct luffer_pool *pool;
    pthread_t thread;
    char rest_of_cache_lines[128];
} luffer_share;

typedef struct luffer_pool {
    luffer_threads threads;
    size_t size, sleepers, stopped;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    luffer_share shares[LUFFER_POOL_MOST_THREADS];
    /* How many tasks the workers have ever finished. */
    size_t finished;
} luffer_pool;

/* One step of waiting. Now and then it gives way, in case the threads outnumber the cores. */
static inline void luffer_pool_spin(unsigned spins) {
    if (spins % 1024 == 1023) sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Runs tasks while there are any to take, and says how many. */
static inline size_t luffer_pool_help(luffer_pool *pool, size_t seat) {
    size_t size = __atomic_load_n(&pool->size, __ATOMIC_RELAXED), distance, done = 0;
    for (distance = 0; distance < size; distance++) {
        luffer_share *share = &pool->shares[(seat + distance) % size];
        uint64_t range;
        while (range = __atomic_load_n(&share->range, __ATOMIC_RELAXED), (uint32_t)range < range >> 32) {
            uint64_t left = distance == 0 ? range + 1 : range - ((uint64_t)1 << 32);
            if (!__atomic_compare_exchange_n(&share->range, &range, left, 1, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) continue;
            share->task(share->arguments, distance == 0 ? (uint32_t)range : left >> 32);
            done++;
        }
    }
    return done;
}

static inline int luffer_pool_calls(luffer_share *share) {
    uint64_t range = __atomic_load_n(&share->range, __ATOMIC_SEQ_CST);
    return (uint32_t)range < range >> 32 || __atomic_load_n(&share->pool->stopped, __ATOMIC_SEQ_CST);
}

static inline void *luffer_pool_work(void *own) {
    luffer_share *share = (luffer_share *)own;
    luffer_pool *pool = share->pool;
    unsigned spins = 0;
    while (!__atomic_load_n(&pool->stopped, __ATOMIC_SEQ_CST)) {
        if (luffer_pool_calls(share)) {
            __atomic_add_fetch(&pool->finished, luffer_pool_help(pool, (size_t)(share - pool->shares)), __ATOMIC_RELEASE);
            spins = 0;
        } else if (spins < 65536) {
            luffer_pool_spin(spins++);
        } else {
            pthread_mutex_lock(&pool->lock);
            __atomic_add_fetch(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
            if (!luffer_pool_calls(share)) pthread_cond_wait(&pool->wake, &pool->lock);
            __atomic_sub_fetch(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
            pthread_mutex_unlock(&pool->lock);
            spins = 0;
        }
    }
    return NULL;
}

static inline void luffer_pool_wake(luffer_pool *pool) {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (__atomic_load_n(&pool->sleepers, __ATOMIC_SEQ_CST) == 0) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static inline void luffer_pool_for(void *context, luffer_task task, const void *arguments, size_t count) {
    luffer_pool *pool = (luffer_pool *)context;
    size_t goal = __atomic_load_n(&pool->finished, __ATOMIC_RELAXED) + count;
    size_t seats = count < pool->size ? count : pool->size, seat = seats;
    unsigned spins = 0;
    while (seat-- > 0) {
        luffer_share *share = &pool->shares[seat];
        share->task = task;
        share->arguments = arguments;
        __atomic_store_n(&share->range, (uint64_t)(count * (seat + 1) / seats) << 32 | count * seat / seats, __ATOMIC_RELEASE);
    }
    luffer_pool_wake(pool);
    goal -= luffer_pool_help(pool, 0);
    while (__atomic_load_n(&pool->finished, __ATOMIC_ACQUIRE) != goal) luffer_pool_spin(spins++);
}

/* `threads` counts the caller. Those that cannot start leave their share to the others. The pool must not move. */
static inline const luffer_threads *luffer_pool_start(luffer_pool *pool, size_t threads) {
    pthread_attr_t attributes;
    size_t seat;
    pool->threads.context = pool;
    pool->threads.parallel_for = luffer_pool_for;
    pool->sleepers = pool->stopped = pool->finished = pool->shares[0].range = 0;
    pool->size = 1;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 * LUFFER_RUN_STACK_BYTES);
    for (seat = 1; seat < threads && seat < LUFFER_POOL_MOST_THREADS; seat++) {
        luffer_share *share = &pool->shares[seat];
        share->range = 0;
        share->pool = pool;
        if (pthread_create(&share->thread, &attributes, luffer_pool_work, share) != 0) break;
        __atomic_store_n(&pool->size, seat + 1, __ATOMIC_RELAXED);
    }
    pthread_attr_destroy(&attributes);
    return &pool->threads;
}

static inline void luffer_pool_stop(luffer_pool *pool) {
    size_t seat;
    __atomic_store_n(&pool->stopped, 1, __ATOMIC_SEQ_CST);
    luffer_pool_wake(pool);
    for (seat = 1; seat < pool->size; seat++) pthread_join(pool->shares[seat].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}
#endif

#ifndef LUFFER_MODEL_classify
#define LUFFER_MODEL_classify

#ifdef __cplusplus
extern "C" {
#endif

/* The alignment at which buffers are quickest. */
#define CLASSIFY_ALIGNMENT 64

#define CLASSIFY_INPUT_COUNT 1
#define CLASSIFY_INPUT_0_BYTES 24
#define CLASSIFY_OUTPUT_COUNT 1
#define CLASSIFY_OUTPUT_0_BYTES 32
#define CLASSIFY_WORKSPACE_BYTES 128

/* Runs the model, and returns 0 or one of the LUFFER_RUN codes.
 *
 *   inputs[0] is `arr_0`: `f32[2,3]`
 *   outputs[0] is `arr_0`: `f32[2,4]`
 *
 * Tensors are dense and row-major, and an output overlaps nothing else. `workspace` is CLASSIFY_WORKSPACE_BYTES of
 * scratch memory. `threads` may be NULL. Calls may overlap if each has its own workspace and outputs. */
int classify_run(const void *const *inputs, void *const *outputs, void *workspace, const luffer_threads *threads);

#ifdef __cplusplus
}
#endif
#endif
