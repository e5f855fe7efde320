/* driver FOLDER THREADS MILLISECONDS
 *
 * Runs model_run on the files input0, input1, ... and overwrites output0, output1, ..., which give the buffers their
 * sizes. It goes on for that long, and prints the median time of a call in milliseconds. */

#define _POSIX_C_SOURCE 200809L
#define LUFFER_PTHREADS
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static FILE *open_file(const char *folder, const char *kind, int index, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%d", folder, kind, index);
    FILE *file = fopen(path, mode);
    if (!file) perror(path), exit(1);
    return file;
}

static void *load(const char *folder, const char *kind, int index, size_t *bytes) {
    FILE *file = open_file(folder, kind, index, "rb");
    void *buffer;
    fseek(file, 0, SEEK_END);
    *bytes = (size_t)ftell(file);
    rewind(file);
    if (posix_memalign(&buffer, MODEL_ALIGNMENT, *bytes) || fread(buffer, 1, *bytes, file) != *bytes) exit(1);
    fclose(file);
    return buffer;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words) {
    enum { MOST_CALLS = 100000 };
    static double times[MOST_CALLS];
    const void *inputs[MODEL_INPUT_COUNT + 1];
    void *outputs[MODEL_OUTPUT_COUNT + 1], *workspace = malloc(MODEL_WORKSPACE_BYTES);
    size_t bytes[MODEL_OUTPUT_COUNT + 1], calls = 0;
    if (count != 4 || !workspace) return 2;
    memset(workspace, 0xa5, MODEL_WORKSPACE_BYTES);
    for (int index = 0; index < MODEL_INPUT_COUNT; index++) inputs[index] = load(words[1], "input", index, bytes);
    for (int index = 0; index < MODEL_OUTPUT_COUNT; index++) outputs[index] = load(words[1], "output", index, &bytes[index]);

    luffer_pool pool;
    const luffer_threads *threads = atoi(words[2]) > 1 ? luffer_pool_start(&pool, (size_t)atoi(words[2])) : NULL;
    double end = milliseconds() + atof(words[3]);
    do {
        double start = milliseconds();
        int status = model_run(inputs, outputs, workspace, threads);
        if (status != LUFFER_RUN_OK) return status;
        times[calls++] = milliseconds() - start;
    } while (calls < MOST_CALLS && milliseconds() < end);
    if (threads) luffer_pool_stop(&pool);

    for (int index = 0; index < MODEL_OUTPUT_COUNT; index++) {
        FILE *file = open_file(words[1], "output", index, "wb");
        if (fwrite(outputs[index], 1, bytes[index], file) != bytes[index] || fclose(file)) return 1;
    }
    qsort(times, calls, sizeof *times, ascending);
    printf("%g\n", times[calls / 2]);
    return 0;
}
