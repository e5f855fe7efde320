/* Ops and kernels for Luffer, from a shared library. docs/kernels.md is the manual.
 *
 * A plugin links against nothing. It exports `luffer_plugin_version` and `luffer_plugin_init`, and reaches Luffer
 * through the table that the latter is given. Strings are UTF-8; Luffer copies those that it keeps.
 *
 * Within one version, structs only grow at their end, by fields that leave no padding and whose zero changes nothing.
 * So set each `size` and zero what you do not use: a release refuses a plugin that sets a field it does not know. Before
 * you call a function that a later header adds, see that the table's `size` reaches it.
 */
#ifndef LUFFER_PLUGIN_H
#define LUFFER_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LUFFER_PLUGIN_VERSION 1

/* Everything that one call into the plugin may see and do. It lives until that call returns, or until `finish`, and
 * serves one thread at a time. */
typedef struct luffer_context luffer_context;

/* A dense, row-major tensor. */
typedef struct luffer_tensor {
    const char *type; /* "f32", "i64", "bool", "bf16" and so on */
    size_t rank;
    const size_t *dims;
    const void *data; /* aligned for its type; NULL in a shape function */
} luffer_tensor;

typedef struct luffer_op {
    size_t size;
    const char *domain;
    const char *name;
    /* The attributes that every node has, ending in NULL. May be NULL. */
    const char *const *attributes;
    /* Calls `add_output` for each output, or `fail`. May be NULL if the shapes depend on data. */
    void (*shapes)(luffer_context *context);
} luffer_op;

typedef struct luffer_kernel {
    size_t size;
    const char *domain;
    const char *op;
    const char *device; /* NULL for "cpu" */
    const char *label;  /* may be NULL */
    /* For each of the first inputs the types that it may have, as "f32,f64", or "" for any. Ends in NULL. May be NULL. */
    const char *const *types;
    int32_t priority;
    /* If not 0, a run ends when some thread calls `finish`, and not when `compute` returns. */
    int32_t asynchronous;
    /* Gives one node's state. May be NULL. */
    void *(*create)(luffer_context *context);
    /* Calls `add_output` for each output, or `fail`. Several threads may be in it with the same state. */
    void (*compute)(void *state, luffer_context *context);
    /* Called once for each `create` that did not fail. May be NULL. */
    void (*destroy)(void *state);
} luffer_kernel;

/* It lives as long as the process. */
typedef struct luffer_api {
    size_t size;
    /* Only during `luffer_plugin_init`. */
    void (*register_op)(luffer_context *context, const luffer_op *op);
    void (*register_kernel)(luffer_context *context, const luffer_kernel *kernel);
    /* Makes the current call an error with this message. */
    void (*fail)(luffer_context *context, const char *message);
    /* An attribute's values and their number, which is 1 for a scalar; NULL if it is missing or has another type. */
    const int64_t *(*ints)(luffer_context *context, const char *name, size_t *count);
    const float *(*floats)(luffer_context *context, const char *name, size_t *count);
    /* The bytes do not end in 0. */
    const char *(*string)(luffer_context *context, const char *name, size_t *length);
    /* NULL past the last input. Those that the node leaves out are not counted. */
    const luffer_tensor *(*input)(luffer_context *context, size_t index);
    /* Adds the next output. In `compute`, gives its memory to fill, or NULL after making the call an error. */
    void *(*add_output)(luffer_context *context, const char *type, size_t rank, const size_t *dims);
    /* Ends a run of an asynchronous kernel. */
    void (*finish)(luffer_context *context);
} luffer_api;

/* Define it as LUFFER_PLUGIN_VERSION. */
extern const uint32_t luffer_plugin_version;

/* Registers the plugin's ops and kernels. It runs each time that the plugin is loaded. */
void luffer_plugin_init(const luffer_api *api, luffer_context *context);

#ifdef __cplusplus
}
#endif

#endif
