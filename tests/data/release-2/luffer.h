/* Luffer's JIT, for C and whatever can call it. Link with -lluffer_c. docs/embedding.md is the manual.
 *
 * A function that can fail returns NULL, or an error that the caller frees. Strings are UTF-8, and Luffer copies those
 * that it keeps. Any number of threads may use a session at once, and one at a time a state.
 *
 * Within one version, functions are only added, and a struct with a `size` only grows at its end, by fields whose zero
 * changes nothing. So set `size`, and zero what you do not use.
 */
#ifndef LUFFER_H
#define LUFFER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LUFFER_VERSION 1

/* The LUFFER_VERSION of the library. */
uint32_t luffer_version(void);

typedef struct luffer_error luffer_error;

#define LUFFER_ERROR_INVALID 1     /* The model or its inputs are wrong. */
#define LUFFER_ERROR_UNSUPPORTED 2 /* The model uses something that Luffer lacks. */
#define LUFFER_ERROR_LIMIT 3       /* It asks for more than a stated limit, or than the machine has. */
#define LUFFER_ERROR_TIMEOUT 4
#define LUFFER_ERROR_INTERNAL 5 /* A fault in Luffer. */

int32_t luffer_error_kind(const luffer_error *error);
/* It lives as long as the error. */
const char *luffer_error_message(const luffer_error *error);
void luffer_error_free(luffer_error *error);

/* What is zero comes from the LUFFER_* variables, as for the command. Lists end in NULL. */
typedef struct luffer_options {
    size_t size;
    const char *mode; /* "auto", "strict", "lazy", "async" or "off" */
    size_t threads;
    const char *cache_dir;
    const char *signature;      /* of a SavedModel or a TFLite model */
    const char *const *tags;    /* of a SavedModel's graph */
    const char *const *variables; /* weights to turn into variables; * stands for any text */
    const char *const *fetch;   /* tensors to compute in place of the model's outputs */
    const char *const *dynamic; /* sizes that are run-time sizes from the first call */
    const char *gradient_of;    /* this and the rest are those of docs/gradients.md */
    const char *const *wrt;
    const char *loss;
    const char *optimizer;
    double learning_rate;
} luffer_options;

typedef struct luffer_session luffer_session;

/* `options` may be NULL. The file must not change while the session lives. */
luffer_error *luffer_open(const char *path, const luffer_options *options, luffer_session **session);
/* The bytes are copied. `format` is the extension that their file would have, such as "onnx". */
luffer_error *luffer_open_bytes(const void *bytes, size_t length, const char *format, const luffer_options *options,
                                luffer_session **session);
void luffer_close(luffer_session *session);

/* What a model declares of an input or an output. It lives as long as its session or state. */
typedef struct luffer_port {
    const char *name;
    const char *type;    /* "f32", "i64", "bool", "bf16" and so on; NULL if it is left open */
    int64_t rank;        /* -1 if it is left open */
    const int64_t *dims; /* -1 for a size that is left open */
} luffer_port;

/* NULL past the last. */
const luffer_port *luffer_input(const luffer_session *session, size_t index);
const luffer_port *luffer_output(const luffer_session *session, size_t index);

/* A dense, row-major tensor of numbers. An element narrower than a byte has one to itself. */
typedef struct luffer_array {
    const char *type;
    size_t rank;
    const size_t *dims;
    void *data;
} luffer_array;

typedef struct luffer_results luffer_results;

/* Reads the inputs where they are, and never writes them. `timeout` is in seconds, and 0 is none. */
luffer_error *luffer_run(const luffer_session *session, const luffer_array *inputs, size_t count, double timeout,
                         luffer_results **results);
/* The same, for outputs whose types and sizes the caller knows. They are copied to its buffers: all, or none. */
luffer_error *luffer_run_into(const luffer_session *session, const luffer_array *inputs, size_t count, double timeout,
                              const luffer_array *outputs, size_t output_count);
/* NULL past the last. It is read-only, and lives as long as the results. */
const luffer_array *luffer_result(const luffer_results *results, size_t index);
void luffer_results_free(luffer_results *results);

/* What runs hand on to each other, such as a decoder's keys and values. Closing the session frees its share only. */
typedef struct luffer_state luffer_state;

/* `ties` holds an output and the input that it feeds, again and again, as in {"present.*", "past.*", NULL}. */
luffer_error *luffer_state_new(const luffer_session *session, const char *const *ties, luffer_state **state);
/* The inputs and outputs that are not tied. */
const luffer_port *luffer_state_input(const luffer_state *state, size_t index);
const luffer_port *luffer_state_output(const luffer_state *state, size_t index);
luffer_error *luffer_state_run(luffer_state *state, const luffer_array *inputs, size_t count, double timeout,
                               luffer_results **results);
void luffer_state_reset(luffer_state *state);
void luffer_state_free(luffer_state *state);

/* A model's variables, in safetensors. Each does all or nothing. */
luffer_error *luffer_save_variables(const luffer_session *session, const char *path);
luffer_error *luffer_load_variables(const luffer_session *session, const char *path);

typedef struct luffer_stats {
    size_t size;
    uint64_t hits, misses, uncompiled_runs, compiles, disk_hits;
    uint64_t cache_bytes;
    double compile_seconds, run_seconds;
} luffer_stats;

/* Fills as much as `stats->size` has room for. */
luffer_error *luffer_read_stats(const luffer_session *session, luffer_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
