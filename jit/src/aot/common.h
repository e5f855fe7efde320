#include <stddef.h>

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

typedef struct luffer_pool {
    luffer_threads threads;
    luffer_task task;
    const void *arguments;
    size_t count;
    /* Tasks that no thread has taken, or -1 once the pool stops; tasks that have not returned; sleeping workers. */
    long untaken, unfinished, sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    size_t worker_count;
    pthread_t workers[LUFFER_POOL_MOST_THREADS];
} luffer_pool;

/* One step of waiting. Now and then it gives way, in case the threads outnumber the cores. */
static inline void luffer_pool_spin(unsigned spins) {
    if (spins % 256 == 255) sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Runs tasks while there are any to take, and returns the last value of `untaken`. */
static inline long luffer_pool_help(luffer_pool *pool) {
    long left = __atomic_load_n(&pool->untaken, __ATOMIC_SEQ_CST);
    while (left > 0) {
        if (__atomic_compare_exchange_n(&pool->untaken, &left, left - 1, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
            pool->task(pool->arguments, pool->count - (size_t)left);
            __atomic_sub_fetch(&pool->unfinished, 1, __ATOMIC_SEQ_CST);
            left = __atomic_load_n(&pool->untaken, __ATOMIC_SEQ_CST);
        }
    }
    return left;
}

static inline void *luffer_pool_work(void *context) {
    luffer_pool *pool = (luffer_pool *)context;
    while (luffer_pool_help(pool) == 0) {
        unsigned spins = 0;
        while (spins < 20000 && __atomic_load_n(&pool->untaken, __ATOMIC_SEQ_CST) == 0) luffer_pool_spin(spins++);
        if (spins < 20000) continue;
        pthread_mutex_lock(&pool->lock);
        __atomic_add_fetch(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
        if (__atomic_load_n(&pool->untaken, __ATOMIC_SEQ_CST) == 0) pthread_cond_wait(&pool->wake, &pool->lock);
        __atomic_sub_fetch(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
        pthread_mutex_unlock(&pool->lock);
    }
    return NULL;
}

static inline void luffer_pool_post(luffer_pool *pool, long untaken) {
    __atomic_store_n(&pool->untaken, untaken, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&pool->sleepers, __ATOMIC_SEQ_CST) == 0) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static inline void luffer_pool_for(void *context, luffer_task task, const void *arguments, size_t count) {
    luffer_pool *pool = (luffer_pool *)context;
    unsigned spins = 0;
    pool->task = task;
    pool->arguments = arguments;
    pool->count = count;
    __atomic_store_n(&pool->unfinished, (long)count, __ATOMIC_RELAXED);
    luffer_pool_post(pool, (long)count);
    luffer_pool_help(pool);
    while (__atomic_load_n(&pool->unfinished, __ATOMIC_SEQ_CST) != 0) luffer_pool_spin(spins++);
}

/* `threads` counts the caller. Those that cannot start leave their share to the others. The pool must not move. */
static inline const luffer_threads *luffer_pool_start(luffer_pool *pool, size_t threads) {
    pthread_attr_t attributes;
    pool->threads.context = pool;
    pool->threads.parallel_for = luffer_pool_for;
    pool->untaken = pool->unfinished = pool->sleepers = 0;
    pool->worker_count = 0;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 * LUFFER_RUN_STACK_BYTES);
    while (pool->worker_count + 1 < threads && pool->worker_count + 1 < LUFFER_POOL_MOST_THREADS &&
           pthread_create(&pool->workers[pool->worker_count], &attributes, luffer_pool_work, pool) == 0)
        pool->worker_count++;
    pthread_attr_destroy(&attributes);
    return &pool->threads;
}

static inline void luffer_pool_stop(luffer_pool *pool) {
    luffer_pool_post(pool, -1);
    while (pool->worker_count > 0) pthread_join(pool->workers[--pool->worker_count], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}
#endif
