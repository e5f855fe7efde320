/* options MODELS CHECKPOINT: what `luffer_options` chooses, on the SavedModels of tests/it/tensorflow/saved.
 *
 * Both models multiply a row by the matrix {{0, ..., 5}, {6, ..., 11}}.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "luffer.h"

#define LIST(...) ((const char *[]){__VA_ARGS__, NULL})
#define OPTIONS(...) ((luffer_options){.size = sizeof(luffer_options), .mode = "strict", __VA_ARGS__})

static const char *models, *checkpoint;
static const size_t ROW[] = {1, 2}, PRODUCT[] = {1, 6};
static float x[] = {1, 10}, ones[] = {1, 1, 1, 1, 1, 1};
static const luffer_array INPUTS[] = {{"f32", 2, ROW, x}, {"f32", 2, PRODUCT, ones}};

static void check(luffer_error *error) {
    if (!error) return;
    fprintf(stderr, "%s\n", luffer_error_message(error));
    exit(1);
}

static luffer_error *try_to_open(const char *name, luffer_options options, luffer_session **session) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", models, name);
    return luffer_open(path, &options, session);
}

static luffer_session *opened(const char *name, luffer_options options) {
    luffer_session *session;
    check(try_to_open(name, options, &session));
    return session;
}

static void assert_refused(const char *name, luffer_options options, const char *cause) {
    luffer_session *session;
    luffer_error *error = try_to_open(name, options, &session);
    assert(error && strstr(luffer_error_message(error), cause));
    luffer_error_free(error);
}

/* The first number of an output. */
static float run(const luffer_session *session, size_t inputs, size_t output) {
    luffer_results *results;
    check(luffer_run(session, INPUTS, inputs, 0, &results));
    float first = *(const float *)luffer_result(results, output)->data;
    luffer_results_free(results);
    return first;
}

static void tags_and_signatures_choose_a_graph(void) {
    luffer_session *session = opened("one", OPTIONS(.tags = LIST("serve", "cpu"), .signature = "predict"));
    assert(run(session, 1, 0) == 60);
    luffer_close(session);
    assert_refused("one", OPTIONS(.tags = LIST("serve")), "cpu,serve");
    assert_refused("two", OPTIONS(.signature = "absent"), "count, project");
}

static void a_gradient_is_a_further_output(void) {
    luffer_session *session = opened("two", OPTIONS(.signature = "project", .gradient_of = "x", .wrt = LIST("weights")));
    assert(!strcmp(luffer_output(session, 1)->name, "grad:weights") && run(session, 1, 1) == x[0]);
    luffer_close(session);
    assert_refused("two", OPTIONS(.signature = "project", .wrt = LIST("weights")), "need `gradient_of`");
}

static void trained_weights_are_loaded_as_variables(void) {
    luffer_session *session = opened("two", OPTIONS(.signature = "project", .gradient_of = "x", .wrt = LIST("weights"),
                                                    .loss = "product", .optimizer = "sgd", .learning_rate = 0.5));
    assert(run(session, 2, 0) == 60 + 71 + 82 + 93 + 104 + 115);
    check(luffer_save_variables(session, checkpoint));
    luffer_close(session);

    /* Each column of the gradient is x, so each result falls by 0.5 |x|². */
    session = opened("two", OPTIONS(.signature = "project", .variables = LIST("weight*")));
    assert(run(session, 1, 0) == 60);
    check(luffer_load_variables(session, checkpoint));
    assert(run(session, 1, 0) == 60 - 50.5);
    luffer_close(session);
}

int main(int count, char **arguments) {
    assert(count == 3);
    models = arguments[1];
    checkpoint = arguments[2];
    tags_and_signatures_choose_a_graph();
    a_gradient_is_a_further_output();
    trained_weights_are_loaded_as_variables();
    return 0;
}
