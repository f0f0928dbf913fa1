/* A backcheck suite, format 1, from seed SEED. C99, with no dependency.
 *
 * For each of the BACKCHECK_COUNT entries of backcheck_cases, run your backward pass and give each
 * result to backcheck_compare (or backcheck_compare_float), which counts the wrong entries.
 * Matrices go row by row: weights[i * inputs + j] leads from input j to unit i, and x and y have
 * one row a sample.
 */
#ifndef BACKCHECK_SUITE_H
#define BACKCHECK_SUITE_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *name;
    int layer; /* from 1; 0 for a part of the whole network */
    size_t count;
    const double *expected, *tolerance;
} backcheck_band;

typedef struct {
    int inputs, units;
    const char *activation;
    double param;
    const double *weights, *biases;
    /* The gradients; or, if the case has a learning rate, the parameters after the step. */
    backcheck_band expected_weights, expected_biases;
} backcheck_layer;

typedef struct {
    int depth, samples;
    const backcheck_layer *layers;
    const char *dtype, *loss, *reduction;
    double loss_param, l2, learning_rate; /* 0 where there is none */
    const double *x, *y;
    backcheck_band expected_loss, expected_outputs, expected_input_gradient;
} backcheck_case;

/* Under -ffast-math a compiler assumes that no number is NaN, and drops any test of one, even of
 * its bits. It cannot know what a volatile byte holds. */
static inline void backcheck_bits(void *bits, const volatile void *number, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)bits)[i] = ((const volatile unsigned char *)number)[i];
}

/* Counts entry i if it is wrong, and prints the first wrong one of a band. */
static inline size_t backcheck_entry(const backcheck_band *band, size_t i, int finite, double got,
                                     size_t wrong) {
    double allowed = band->tolerance[i];
    if (!finite) {
        if (!wrong)
            fprintf(stderr, "backcheck: %s, layer %d, entry %lu: not finite\n", band->name,
                    band->layer, (unsigned long)i);
        return wrong + 1;
    }
    if (-allowed <= got - band->expected[i] && got - band->expected[i] <= allowed) return wrong;
    if (!wrong)
        fprintf(stderr, "backcheck: %s, layer %d, entry %lu: got %.17g, expected %.17g +- %.2g\n",
                band->name, band->layer, (unsigned long)i, got, band->expected[i], allowed);
    return wrong + 1;
}

static inline size_t backcheck_compare(const backcheck_band *band, const double *got) {
    size_t wrong = 0;
    for (size_t i = 0; i < band->count; i++) {
        uint64_t bits;
        backcheck_bits(&bits, &got[i], sizeof bits);
        if ((bits >> 52 & 0x7ff) == 0x7ff) wrong = backcheck_entry(band, i, 0, 0, wrong);
        else wrong = backcheck_entry(band, i, 1, got[i], wrong);
    }
    return wrong;
}

static inline size_t backcheck_compare_float(const backcheck_band *band, const float *got) {
    size_t wrong = 0;
    for (size_t i = 0; i < band->count; i++) {
        uint32_t bits;
        backcheck_bits(&bits, &got[i], sizeof bits);
        if ((bits >> 23 & 0xff) == 0xff) wrong = backcheck_entry(band, i, 0, 0, wrong);
        else wrong = backcheck_entry(band, i, 1, got[i], wrong);
    }
    return wrong;
}

/* CASES */

#endif
