/* Two ops for Luffer, in the domain "example".
 *
 *     cc -shared -fPIC -pthread -I device/include examples/plugin/ops.c -o libexample_ops.so
 *     luffer ops example --plugin libexample_ops.so
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "luffer_plugin.h"

const uint32_t luffer_plugin_version = LUFFER_PLUGIN_VERSION;

static const luffer_api *api;

static size_t count(const luffer_tensor *tensor) {
    size_t product = 1;
    for (size_t i = 0; i < tensor->rank; i++) product *= tensor->dims[i];
    return product;
}

static void like_the_input(luffer_context *context) {
    const luffer_tensor *x = api->input(context, 0);
    if (x && !api->input(context, 1)) api->add_output(context, x->type, x->rank, x->dims);
    else api->fail(context, "expected one input");
}

/* Threshold: zeroes the elements below the attribute `limit`. Its state is that limit. */

static void *threshold_create(luffer_context *context) {
    size_t length;
    const float *limit = api->floats(context, "limit", &length);
    float *state = length == 1 ? malloc(sizeof *state) : NULL;
    if (state) *state = *limit;
    else api->fail(context, "expected one float as `limit`");
    return state;
}

static void threshold_compute(void *state, luffer_context *context) {
    const luffer_tensor *x = api->input(context, 0);
    const float *in = x->data, limit = *(float *)state;
    float *out = api->add_output(context, "f32", x->rank, x->dims);
    for (size_t i = 0, n = out ? count(x) : 0; i < n; i++) out[i] = in[i] < limit ? 0 : in[i];
}

/* Relay: copies its input on a thread of its own, as a kernel that waits for a network or a disk would. */

static void *relay_thread(void *context) {
    const luffer_tensor *x = api->input(context, 0);
    void *out = api->add_output(context, "f32", x->rank, x->dims);
    if (out) memcpy(out, x->data, count(x) * sizeof(float));
    api->finish(context);
    return NULL;
}

static void relay_compute(void *state, luffer_context *context) {
    (void)state;
    pthread_t thread;
    if (pthread_create(&thread, NULL, relay_thread, context) == 0) {
        pthread_detach(thread);
    } else {
        api->fail(context, "cannot start a thread");
        api->finish(context);
    }
}

void luffer_plugin_init(const luffer_api *given, luffer_context *context) {
    static const char *const limit[] = {"limit", NULL}, *const floats[] = {"f32", NULL};
    api = given;
    api->register_op(context, &(luffer_op){.size = sizeof(luffer_op), .domain = "example", .name = "Threshold",
                                           .attributes = limit, .shapes = like_the_input});
    api->register_kernel(context, &(luffer_kernel){.size = sizeof(luffer_kernel), .domain = "example",
                                                   .op = "Threshold", .types = floats, .create = threshold_create,
                                                   .compute = threshold_compute, .destroy = free});
    api->register_op(context, &(luffer_op){.size = sizeof(luffer_op), .domain = "example", .name = "Relay",
                                           .shapes = like_the_input});
    api->register_kernel(context, &(luffer_kernel){.size = sizeof(luffer_kernel), .domain = "example", .op = "Relay",
                                                   .types = floats, .asynchronous = 1, .compute = relay_compute});
}
