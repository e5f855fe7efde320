/* Calls a model that was compiled ahead of time, on two threads. */

#define LUFFER_PTHREADS
#include "classify.h"

#include <stdio.h>

int main(void) {
    static _Alignas(CLASSIFY_ALIGNMENT) unsigned char workspace[CLASSIFY_WORKSPACE_BYTES];
    const float features[2][3] = {{2, 0, 0}, {0, 0, 2}};
    float shares[2][4];
    const void *inputs[] = {features};
    void *outputs[] = {shares};

    luffer_pool pool;
    int status = classify_run(inputs, outputs, workspace, luffer_pool_start(&pool, 2));
    luffer_pool_stop(&pool);
    if (status != LUFFER_RUN_OK) {
        fprintf(stderr, "the model returned status %d\n", status);
        return 1;
    }
    for (int row = 0; row < 2; row++)
        printf("%.3f %.3f %.3f %.3f\n", shares[row][0], shares[row][1], shares[row][2], shares[row][3]);
    return 0;
}
