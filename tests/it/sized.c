/* Runs a model of one f32 output at the sizes on the command line, from the files input0, input1 and so on. It prints the
 * output's dimensions and writes the file output, or prints "refused". */

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define LUFFER_PTHREADS
#include "model.h"

#define PAGE 65536

/* Memory that ends where a page that faults begins. */
static char *guarded(size_t bytes) {
    size_t room = (bytes / PAGE + 1) * PAGE;
    char *start = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(start != MAP_FAILED && mprotect(start + room, PAGE, PROT_NONE) == 0);
    return start + room - bytes;
}

static const void *load(int index) {
    char name[32], *memory;
    struct stat facts;
    sprintf(name, "input%d", index);
    assert(stat(name, &facts) == 0);
    memory = guarded(facts.st_size);
    assert(fread(memory, 1, facts.st_size, fopen(name, "rb")) == (size_t)facts.st_size);
    return memory;
}

int main(int count, char **arguments) {
    size_t sizes[MODEL_SIZES], dims[MODEL_OUTPUT_DIMS], bytes = sizeof(float);
    const void *inputs[MODEL_INPUT_COUNT];
    void *output;
    luffer_pool pool;
    int index;
    assert(count == 1 + MODEL_SIZES);
    for (index = 0; index < MODEL_SIZES; index++) sizes[index] = strtoul(arguments[1 + index], NULL, 10);
    for (index = 0; index < MODEL_INPUT_COUNT; index++) inputs[index] = load(index);
    if (model_output_dims(sizes, inputs, dims) != LUFFER_RUN_OK) {
        assert(model_run_sized(sizes, inputs, NULL, NULL, NULL) == LUFFER_RUN_SIZE_OUT_OF_RANGE);
        return puts("refused") < 0;
    }
    for (index = 0; index < MODEL_OUTPUT_0_RANK; index++) {
        printf("%zu ", dims[index]);
        bytes *= dims[index];
    }
    assert(bytes <= MODEL_OUTPUT_0_BYTES);
    output = guarded(bytes);
    assert(model_run_sized(sizes, inputs, &output, guarded(MODEL_WORKSPACE_BYTES), luffer_pool_start(&pool, 2)) == 0);
    return fwrite(output, 1, bytes, fopen("output", "wb")) != bytes;
}
