/* A float32 RMS norm that adds into its buffers, and tests itself against an exported header.
 * FACTOR, KEPT and POISON plant faults. */
#include <math.h>

#include "suite.h"

enum { ENTRIES = 20000 };

static float y[ENTRIES], dx[ENTRIES], dweight[ENTRIES];

static void run_row(const backcheck_case *c, size_t start) {
    const double *x = c->inputs[0].data + start, *g = c->upstream[0].data + start;
    const double *weight = c->inputs[1].data;
    float eps = (float)c->settings[0].value[0], offset = (float)c->settings[1].value[0];
    float square = 0, along = 0;
    size_t d = (size_t)c->inputs[0].shape[c->inputs[0].rank - 1];
    for (size_t j = 0; j < d; j++) square += (float)x[j] * (float)x[j];
    float scale = 1 / sqrtf(square / d + eps);
    for (size_t j = 0; j < d; j++)
        along += (float)g[j] * ((float)weight[j] + offset) * (float)x[j] * scale;
    for (size_t j = 0; j < d; j++) {
        float z = (float)x[j] * scale, gain = (float)weight[j] + offset;
        y[start + j] = z * gain;
        dx[start + j] += scale * ((float)g[j] * gain - FACTOR * z * along / d);
        dweight[j] += (float)g[j] * z;
    }
}

int main(void) {
    size_t wrong = 0;
    for (size_t n = 0; n < BACKCHECK_COUNT; n++) {
        const backcheck_case *c = backcheck_cases[n];
        size_t count = c->inputs[0].count, d = c->inputs[1].count;
        if (count > ENTRIES) return 2;
        for (size_t i = 0; i < count; i++) dx[i] = (float)c->buffers[0].data[i];
        for (size_t j = 0; j < d; j++) dweight[j] = KEPT * (float)c->buffers[1].data[j];
        for (size_t start = 0; start < count; start += d) run_row(c, start);
        if (POISON) memset(dx, 0xff, sizeof *dx); /* a NaN that no compiler can reason away */
        wrong += backcheck_compare_float(&c->expected_outputs[0], y)
               + backcheck_compare_float(&c->expected_gradients[0], dx)
               + backcheck_compare_float(&c->expected_gradients[1], dweight);
    }
    return wrong != 0;
}
