/* A float32 tanh network that tests itself against an exported header. FACTOR plants a fault. */
#include <math.h>

#include "suite.h"

enum { DEPTH = 16, WIDTH = 260, WEIGHTS = 20000 };

static float r[DEPTH + 1][WIDTH], dW[DEPTH][WEIGHTS], db[DEPTH][WIDTH];

static void add_sample(const backcheck_case *c, int s) {
    int inputs = c->layers[0].inputs, outputs = c->layers[c->depth - 1].units;
    float error[WIDTH];
    for (int j = 0; j < inputs; j++) r[0][j] = (float)c->x[s * inputs + j];
    for (int k = 0; k < c->depth; k++) {
        const backcheck_layer *layer = &c->layers[k];
        for (int i = 0; i < layer->units; i++) {
            float q = (float)layer->biases[i];
            for (int j = 0; j < layer->inputs; j++)
                q += (float)layer->weights[i * layer->inputs + j] * r[k][j];
            r[k + 1][i] = tanhf(q);
        }
    }
    for (int i = 0; i < outputs; i++) error[i] = r[c->depth][i] - (float)c->y[s * outputs + i];
    for (int k = c->depth - 1; k >= 0; k--) {
        const backcheck_layer *layer = &c->layers[k];
        float below[WIDTH] = {0};
        for (int i = 0; i < layer->units; i++) {
            float delta = error[i] * (1 - r[k + 1][i] * r[k + 1][i]);
            db[k][i] += delta;
            for (int j = 0; j < layer->inputs; j++) {
                dW[k][i * layer->inputs + j] += delta * r[k][j];
                below[j] += FACTOR * delta * (float)layer->weights[i * layer->inputs + j];
            }
        }
        memcpy(error, below, sizeof error);
    }
}

int main(void) {
    size_t wrong = 0;
    for (size_t n = 0; n < BACKCHECK_COUNT; n++) {
        const backcheck_case *c = backcheck_cases[n];
        memset(dW, 0, sizeof dW);
        memset(db, 0, sizeof db);
        for (int s = 0; s < c->samples; s++) add_sample(c, s);
        for (int k = 0; k < c->depth; k++)
            wrong += backcheck_compare_float(&c->layers[k].expected_weights, dW[k])
                   + backcheck_compare_float(&c->layers[k].expected_biases, db[k]);
    }
    return wrong != 0;
}
