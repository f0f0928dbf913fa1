/* A backcheck suite, format FORMAT, from seed SEED. C99, with no dependency.
 *
 * For each of the BACKCHECK_COUNT entries of backcheck_cases, run your backward pass and give each
 * result to backcheck_compare (or backcheck_compare_float), which counts the wrong entries.
 */
#ifndef BACKCHECK_SUITE_H
#define BACKCHECK_SUITE_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct backcheck_band {
    const char *name;
    int layer; /* from 1; 0 for any other part */
    size_t count;
    const double *expected, *tolerance;
    /* Entries in a tie may share a gradient in any way, but entry i counts towards sum_of[i]. */
    const struct backcheck_band *sums; /* or NULL */
    const int64_t *sum_of;
} backcheck_band;

/* TYPES */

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
    if (finite && -allowed <= got - band->expected[i] && got - band->expected[i] <= allowed)
        return wrong;
    if (wrong) return wrong + 1;
    fprintf(stderr, "backcheck: %s, ", band->name);
    if (band->layer) fprintf(stderr, "layer %d, ", band->layer);
    fprintf(stderr, "entry %lu: ", (unsigned long)i);
    if (finite) fprintf(stderr, "got %.17g, expected %.17g +- %.2g\n", got, band->expected[i], allowed);
    else fprintf(stderr, "not finite\n");
    return 1;
}

/* Of finite entries, given as doubles or else as floats. */
static inline size_t backcheck_sums(const backcheck_band *band, const double *doubles,
                                    const float *floats) {
    size_t wrong = 0;
    for (size_t k = 0; band->sums && k < band->sums->count; k++) {
        double sum = 0;
        for (size_t i = 0; i < band->count; i++)
            if ((size_t)band->sum_of[i] == k) sum += doubles ? doubles[i] : (double)floats[i];
        wrong = backcheck_entry(band->sums, k, 1, sum, wrong);
    }
    return wrong;
}

static inline size_t backcheck_compare(const backcheck_band *band, const double *got) {
    size_t wrong = 0;
    for (size_t i = 0; i < band->count; i++) {
        uint64_t bits;
        backcheck_bits(&bits, &got[i], sizeof bits);
        if ((bits >> 52 & 0x7ff) == 0x7ff) wrong = backcheck_entry(band, i, 0, 0, wrong);
        else wrong = backcheck_entry(band, i, 1, got[i], wrong);
    }
    return wrong ? wrong : backcheck_sums(band, got, NULL);
}

static inline size_t backcheck_compare_float(const backcheck_band *band, const float *got) {
    size_t wrong = 0;
    for (size_t i = 0; i < band->count; i++) {
        uint32_t bits;
        backcheck_bits(&bits, &got[i], sizeof bits);
        if ((bits >> 23 & 0xff) == 0xff) wrong = backcheck_entry(band, i, 0, 0, wrong);
        else wrong = backcheck_entry(band, i, 1, got[i], wrong);
    }
    return wrong ? wrong : backcheck_sums(band, NULL, got);
}

/* CASES */

#endif
