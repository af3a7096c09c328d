#include <dynattn/dynattn.h>
#include <stdio.h>

int main(void) {
    enum { LENGTH = 4096, SIZE = 64 };
    static float x[LENGTH * SIZE], y[LENGTH * SIZE];
    for (int i = 0; i < LENGTH * SIZE; i++)
        x[i] = 2 * sinf((float)i * (float)i);

    dynattn_problem problem = dynattn_default_problem();
    problem.q = problem.k = problem.v = dynattn_contiguous(x, DYNATTN_F32, 1, 1, LENGTH, SIZE);
    problem.causal = 1;
    dynattn_tensor output = dynattn_contiguous(y, DYNATTN_F32, 1, 1, LENGTH, SIZE);
    dynattn_stats stats = dynattn_default_stats();
    if (dynattn_attention(&problem, NULL, &output, &stats) != DYNATTN_OK) {
        fprintf(stderr, "%s\n", dynattn_last_error());
        return 1;
    }
    printf("computed %.1f%% of the scores\n", 100.0 * (double)stats.kept / (double)stats.visible);
}
