/* Calls square_run with odd floating-point flags on every thread, and checks its results and the flags that it leaves. */

#define LUFFER_PTHREADS
#include "square.h"

#include <assert.h>
#include <string.h>

#ifdef __x86_64__
/* Subnormals are flushed, rounding is towards zero, and invalid operations and overflows trap. */
#define ODD_FLAGS 0xfb40
#define get_flags __builtin_ia32_stmxcsr
#define set_flags __builtin_ia32_ldmxcsr
#else
#define ODD_FLAGS 0x1c00000
#define get_flags __builtin_aarch64_get_fpcr
#define set_flags __builtin_aarch64_set_fpcr
#endif

enum { COUNT = SQUARE_INPUT_0_BYTES / sizeof(float) };
static float x[COUNT], found[COUNT], expected[COUNT];
static char workspace[SQUARE_WORKSPACE_BYTES];

/* A parallel-for that sets the flags before each task, and never sets them back. */
static void meddle(void *launches, luffer_task task, const void *arguments, size_t count) {
    ++*(int *)launches;
    for (size_t index = 0; index < count; index++) {
        set_flags(ODD_FLAGS);
        task(arguments, index);
        assert(get_flags() == ODD_FLAGS);
    }
}

static void check(const luffer_threads *threads) {
    const void *inputs[] = {x};
    void *outputs[] = {memset(found, 0, sizeof found)};
    unsigned before = get_flags();
    assert(square_run(inputs, outputs, workspace, threads) == LUFFER_RUN_OK);
    assert(get_flags() == before && memcmp(found, expected, sizeof found) == 0);
}

int main(void) {
    const float samples[] = {1e-20f, 0.1f, 1e30f, 1e-40f};
    int launches = 0;
    const luffer_threads meddler = {&launches, meddle};
    luffer_pool pool;
    for (size_t at = 0; at < COUNT; at++) x[at] = samples[at % 4], expected[at] = x[at] * x[at];
    check(&meddler);
    assert(launches > 0);

    set_flags(ODD_FLAGS);
    check(NULL);
    const luffer_threads *threads = luffer_pool_start(&pool, 3);
    for (int round = 0; round < 20; round++) check(threads);
    luffer_pool_stop(&pool);
    return 0;
}
