/* FANN 2.2.0, which offers a training step on one sample. Needs libfann-dev and libcjson-dev.
 *
 *   make -C examples c
 *   backcheck check -- examples/c/fann linear      # passes
 *   backcheck check -- examples/c/fann gaussian    # fails: output_delta, half the true slope
 */
#define _POSIX_C_SOURCE 200809L /* getline */

#include <cjson/cJSON.h>
#include <doublefann.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GET cJSON_GetObjectItem

typedef struct {
    const char *argument, *declaration;
    enum fann_activationfunc_enum function;
    double steepness; /* FANN multiplies each sum by this before the activation */
} Unit;

static const Unit UNITS[] = {
    {"linear", "\"activations\": [\"identity\"]", FANN_LINEAR, 1.0},
    {"gaussian", "\"activations\": [\"gaussian\"], \"define\": {\"gaussian\": \"exp(-(z/2)**2)\"}",
     FANN_GAUSSIAN, 0.5},
};

/* Copies a JSON list of numbers, and returns the place after the last one. */
static double *read_numbers(const cJSON *list, double *to) {
    for (const cJSON *item = list->child; item; item = item->next) *to++ = item->valuedouble;
    return to;
}

/* cJSON's own printer can lose the last bit; 17 digits never do. */
static void print_numbers(const double *from, unsigned count, unsigned stride) {
    putchar('[');
    for (unsigned i = 0; i < count; i++, from += stride) {
        if (i) putchar(',');
        if (isfinite(*from)) printf("%.17g", *from);
        else printf("null");
    }
    putchar(']');
}

/* FANN keeps one flat vector: layer by layer, unit by unit, each unit's bias last. */
static void load_parameters(const cJSON *layers, double *to) {
    for (const cJSON *layer = layers->child; layer; layer = layer->next) {
        const cJSON *row = GET(layer, "weights")->child, *bias = GET(layer, "biases")->child;
        for (; row; row = row->next, bias = bias->next) {
            to = read_numbers(row, to);
            *to++ = bias->valuedouble;
        }
    }
}

static void print_parameters(const double *flat, const unsigned *sizes, unsigned depth) {
    const double *from = flat;
    printf("\"weights\": [");
    for (unsigned k = 0; k < depth; k++) {
        printf(k ? ",[" : "[");
        for (unsigned i = 0; i < sizes[k + 1]; i++, from += sizes[k] + 1) {
            if (i) putchar(',');
            print_numbers(from, sizes[k], 1);
        }
        putchar(']');
    }
    printf("], \"biases\": [");
    for (unsigned k = 0; k < depth; k++) {
        if (k) putchar(',');
        print_numbers(flat + sizes[k], sizes[k + 1], sizes[k] + 1);
        flat += sizes[k + 1] * (sizes[k] + 1);
    }
    putchar(']');
}

static struct fann *create(const unsigned *sizes, unsigned depth, const Unit *unit) {
    struct fann *net = fann_create_standard_array(depth + 1, sizes);
    fann_set_train_error_function(net, FANN_ERRORFUNC_LINEAR); /* the default distorts the error */
    for (unsigned k = 1; k <= depth; k++) {
        fann_set_activation_function_layer(net, unit->function, k);
        fann_set_activation_steepness_layer(net, unit->steepness, k);
    }
    return net;
}

/* FANN limits every sum on purpose, and a unit at that limit is no longer linear. */
static int was_clipped(const struct fann *net, const Unit *unit) {
    for (const struct fann_layer *layer = net->first_layer + 1; layer < net->last_layer; layer++)
        for (const struct fann_neuron *n = layer->first_neuron; n < layer->last_neuron - 1; n++)
            if (fabs(n->sum) >= 150 / unit->steepness) return 1;
    return 0;
}

static void answer(const cJSON *request, const Unit *unit) {
    const cJSON *layers = GET(request, "layers");
    unsigned depth = cJSON_GetArraySize(layers), sizes[depth + 1];
    sizes[0] = cJSON_GetArraySize(GET(request, "x")->child);
    for (unsigned k = 0; k < depth; k++)
        sizes[k + 1] = cJSON_GetArraySize(GET(cJSON_GetArrayItem(layers, k), "biases"));
    double x[sizes[0]], y[sizes[depth]];
    read_numbers(GET(request, "x")->child, x);
    read_numbers(GET(request, "y")->child, y);

    struct fann *net = create(sizes, depth, unit);
    load_parameters(layers, net->weights);
    fann_set_learning_rate(net, GET(request, "learning_rate")->valuedouble);
    fann_train(net, x, y);

    printf("{\"id\": %.0f, ", GET(request, "id")->valuedouble);
    if (was_clipped(net, unit)) {
        printf("\"unsupported\": \"FANN clips large sums\"}\n");
    } else {
        print_parameters(net->weights, sizes, depth);
        printf(", \"outputs\": [");
        print_numbers(net->output, sizes[depth], 1); /* from the forward pass, before the step */
        printf("]}\n");
    }
    fann_destroy(net);
}

int main(int argc, char **argv) {
    const Unit *unit = NULL;
    for (size_t i = 0; argc == 2 && i < sizeof UNITS / sizeof *UNITS; i++)
        if (strcmp(argv[1], UNITS[i].argument) == 0) unit = &UNITS[i];
    if (!unit) {
        fprintf(stderr, "usage: %s linear|gaussian\n", argv[0]);
        return 2;
    }

    printf("{\"backcheck\": 1, %s, \"losses\": [\"half_squared_error\"], \"batch\": [1, 1], "
           "\"returns\": \"weights\"}\n", unit->declaration);
    fflush(stdout); /* a pipe is buffered, and backcheck waits for each line */

    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        cJSON *request = cJSON_Parse(line);
        if (!request) {
            fprintf(stderr, "the case is not JSON\n");
            return 1;
        }
        answer(request, unit);
        fflush(stdout);
        cJSON_Delete(request);
    }
    free(line);
    return 0;
}
