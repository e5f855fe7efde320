/* Runs a model from C, keeps a state, and meets an error.
 *
 *     cargo build --release -p luffer-c
 *     cc -I c/include examples/embed/main.c -L target/release -lluffer_c -o embed
 *     LD_LIBRARY_PATH=target/release ./embed
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "luffer.h"

/* `luffer_open` would take a file of any format. */
static const char MODEL[] = "hlo 1 @main(%total: f32[3], %x: f32[3]) { %sum = add(%total, %x) return %sum, %sum, %x }";

static void check(luffer_error *error) {
    if (!error) return;
    fprintf(stderr, "%s\n", luffer_error_message(error));
    luffer_error_free(error);
    exit(1);
}

static void print(const char *label, const float *x) { printf("%s %g %g %g\n", label, x[0], x[1], x[2]); }

int main(void) {
    luffer_session *session;
    luffer_options options = {.size = sizeof options, .mode = "strict"};
    if (luffer_version() != LUFFER_VERSION) return 1;
    check(luffer_open_bytes(MODEL, strlen(MODEL), "hlo", &options, &session));
    const luffer_port *port;
    for (size_t i = 0; (port = luffer_input(session, i)); i++) printf("%s %s[%d]\n", port->name, port->type, (int)port->dims[0]);

    const size_t dims[] = {3};
    float total[] = {10, 20, 30}, x[] = {1, 2, 3}, results[3][3];
    const luffer_array inputs[] = {{"f32", 1, dims, total}, {"f32", 1, dims, x}};
    const luffer_array outputs[] = {{"f32", 1, dims, results[0]}, {"f32", 1, dims, results[1]}, {"f32", 1, dims, results[2]}};
    check(luffer_run_into(session, inputs, 2, 0, outputs, 3));
    print("sum", results[0]);

    /* The first output feeds the first input, which starts as zeros. */
    luffer_state *state;
    check(luffer_state_new(session, (const char *[]){"arr_0", "arr_0", NULL}, &state));
    for (int step = 0; step < 2; step++) {
        luffer_results *given;
        check(luffer_state_run(state, &inputs[1], 1, 60, &given));
        print("so far", luffer_result(given, 0)->data);
        luffer_results_free(given);
    }
    luffer_state_free(state);

    luffer_results *none;
    luffer_error *error = luffer_run(session, inputs, 1, 0, &none);
    printf("error %d: %s\n", luffer_error_kind(error), luffer_error_message(error));
    luffer_error_free(error);

    luffer_stats stats = {.size = sizeof stats};
    check(luffer_read_stats(session, &stats));
    printf("%d runs\n", (int)(stats.hits + stats.misses));
    luffer_close(session);
    return 0;
}
