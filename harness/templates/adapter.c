/* A backcheck adapter around a small correct network. It passes as it is:
 *
 *   cc adapter.c -o adapter -lcjson -lm    # cJSON is libcjson-dev on Debian and Ubuntu
 *   backcheck check -- ./adapter
 *
 * Replace the network with calls to your own, and declare what yours supports.
 */
#define _POSIX_C_SOURCE 200809L /* getline */

#include <cjson/cJSON.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Your network: replace this ------------------------------------------------------------- */

typedef enum { IDENTITY, SIGMOID, TANH, RELU } Activation;

typedef struct {
    int inputs, units;
    Activation activation;
    double *w, *b;     /* w[i * inputs + j] leads from input j to unit i */
    double *dw, *db;   /* their gradients, summed over the samples */
    double *a, *delta; /* the current sample's outputs and deltas */
} Layer;

static double activate(Activation f, double z) {
    switch (f) {
    case SIGMOID: return 1 / (1 + exp(-z));
    case TANH: return tanh(z);
    case RELU: return z > 0 ? z : 0;
    default: return z;
    }
}

/* The derivative, in terms of the activation's output a. */
static double slope(Activation f, double a) {
    switch (f) {
    case SIGMOID: return a * (1 - a);
    case TANH: return 1 - a * a;
    case RELU: return a > 0;
    default: return 1;
    }
}

static void forward(Layer *layer, const double *input) {
    for (int i = 0; i < layer->units; i++) {
        double z = layer->b[i];
        for (int j = 0; j < layer->inputs; j++) z += layer->w[i * layer->inputs + j] * input[j];
        layer->a[i] = activate(layer->activation, z);
    }
}

static void hidden_delta(Layer *layer, const Layer *next) {
    for (int j = 0; j < layer->units; j++) {
        double error = 0;
        for (int i = 0; i < next->units; i++)
            error += next->delta[i] * next->w[i * next->inputs + j];
        layer->delta[j] = error * slope(layer->activation, layer->a[j]);
    }
}

static void add_gradients(Layer *layer, const double *input) {
    for (int i = 0; i < layer->units; i++) {
        layer->db[i] += layer->delta[i];
        for (int j = 0; j < layer->inputs; j++)
            layer->dw[i * layer->inputs + j] += layer->delta[i] * input[j];
    }
}

/* Adds one sample's gradients to the layers, and returns half its squared error. */
static double backprop(Layer *layers, int depth, const double *x, const double *y) {
    for (int k = 0; k < depth; k++) forward(&layers[k], k ? layers[k - 1].a : x);

    Layer *last = &layers[depth - 1];
    double loss = 0;
    for (int i = 0; i < last->units; i++) {
        double error = last->a[i] - y[i];
        last->delta[i] = error * slope(last->activation, last->a[i]);
        loss += error * error / 2;
    }
    for (int k = depth - 2; k >= 0; k--) hidden_delta(&layers[k], &layers[k + 1]);
    for (int k = 0; k < depth; k++) add_gradients(&layers[k], k ? layers[k - 1].a : x);
    return loss;
}

/* ---- The adapter ---------------------------------------------------------------------------- */

/* backcheck sends only what is declared. Other keys describe other code, for example
 * "dtype": "float32", "reduction": "mean", "batch": [1, 1], or "returns": "weights" for a
 * training step. */
static const char DECLARATION[] =
    "{\"backcheck\": 1,"
    " \"activations\": [\"identity\", \"sigmoid\", \"tanh\", \"relu\"],"
    " \"losses\": [\"half_squared_error\"]}";

#define GET cJSON_GetObjectItem

/* backcheck shows the end of standard error with a failure. */
static _Noreturn void die(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) die("out of memory");
    return memory;
}

/* Copies a JSON list of numbers, or a list of such rows, and returns the place after the last. */
static double *copy_numbers(const cJSON *list, double *to) {
    for (const cJSON *item = list->child; item; item = item->next) {
        if (cJSON_IsArray(item)) to = copy_numbers(item, to);
        else *to++ = item->valuedouble;
    }
    return to;
}

static double *read_numbers(const cJSON *list, int count) {
    double *numbers = zeros(count, sizeof(double));
    copy_numbers(list, numbers);
    return numbers;
}

static Activation read_activation(const char *name) {
    if (strcmp(name, "identity") == 0) return IDENTITY;
    if (strcmp(name, "sigmoid") == 0) return SIGMOID;
    if (strcmp(name, "tanh") == 0) return TANH;
    if (strcmp(name, "relu") == 0) return RELU;
    die("an activation is declared but missing from read_activation");
}

/* weights[i][j] leads from unit j of the layer before to unit i; its gradient is laid out alike. */
static Layer read_layer(const cJSON *json) {
    const cJSON *weights = GET(json, "weights");
    int units = cJSON_GetArraySize(weights), inputs = cJSON_GetArraySize(weights->child);
    return (Layer){
        .inputs = inputs,
        .units = units,
        .activation = read_activation(GET(json, "activation")->valuestring),
        .w = read_numbers(weights, units * inputs),
        .b = read_numbers(GET(json, "biases"), units),
        .dw = zeros(units * inputs, sizeof(double)),
        .db = zeros(units, sizeof(double)),
        .a = zeros(units, sizeof(double)),
        .delta = zeros(units, sizeof(double)),
    };
}

static void free_layer(Layer *layer) {
    double *arrays[] = {layer->w, layer->b, layer->dw, layer->db, layer->a, layer->delta};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
}

/* cJSON's own printer can lose the last bit; 17 digits never do. JSON has no infinity or NaN. */
static cJSON *number(double value) {
    char text[32];
    snprintf(text, sizeof text, "%.17g", value);
    return isfinite(value) ? cJSON_CreateRaw(text) : cJSON_CreateNull();
}

static cJSON *vector(const double *values, int count) {
    cJSON *list = cJSON_CreateArray();
    for (int i = 0; i < count; i++) cJSON_AddItemToArray(list, number(values[i]));
    return list;
}

static cJSON *matrix(const double *values, int rows, int columns) {
    cJSON *list = cJSON_CreateArray();
    for (int i = 0; i < rows; i++)
        cJSON_AddItemToArray(list, vector(values + i * columns, columns));
    return list;
}

/* Runs the samples, which are the rows of x and y. The loss and the outputs are optional in a
 * reply. They tell a forward fault from a backward one. */
static void run_samples(const cJSON *request, Layer *layers, int depth, cJSON *reply) {
    const Layer *last = &layers[depth - 1];
    int samples = cJSON_GetArraySize(GET(request, "x"));
    double *x = read_numbers(GET(request, "x"), samples * layers[0].inputs);
    double *y = read_numbers(GET(request, "y"), samples * last->units);
    cJSON *outputs = cJSON_AddArrayToObject(reply, "outputs");
    double loss = 0;
    for (int s = 0; s < samples; s++) {
        loss += backprop(layers, depth, x + s * layers[0].inputs, y + s * last->units);
        cJSON_AddItemToArray(outputs, vector(last->a, last->units));
    }
    cJSON_AddItemToObject(reply, "loss", number(loss));
    free(x);
    free(y);
}

static cJSON *answer(const cJSON *request) {
    const cJSON *list = GET(request, "layers");
    int depth = cJSON_GetArraySize(list);
    Layer *layers = zeros(depth, sizeof(Layer));
    for (int k = 0; k < depth; k++) layers[k] = read_layer(cJSON_GetArrayItem(list, k));

    cJSON *reply = cJSON_CreateObject();
    cJSON_AddItemToObject(reply, "id", number(GET(request, "id")->valuedouble));
    run_samples(request, layers, depth, reply);

    cJSON *weights = cJSON_AddArrayToObject(reply, "weights");
    cJSON *biases = cJSON_AddArrayToObject(reply, "biases");
    for (int k = 0; k < depth; k++) {
        cJSON_AddItemToArray(weights, matrix(layers[k].dw, layers[k].units, layers[k].inputs));
        cJSON_AddItemToArray(biases, vector(layers[k].db, layers[k].units));
        free_layer(&layers[k]);
    }
    free(layers);
    return reply;
}

static void send_line(const char *line) {
    puts(line);
    fflush(stdout); /* a pipe is buffered, and backcheck waits for each line */
}

/* One JSON object a line: the declaration, then an answer to each case. Other output is a log. */
int main(void) {
    send_line(DECLARATION);
    char *line = NULL; /* getline grows it, since a case can be megabytes long */
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        cJSON *request = cJSON_Parse(line);
        if (!request) die("the case is not JSON");
        cJSON *reply = answer(request);
        char *text = cJSON_PrintUnformatted(reply);
        if (!text) die("out of memory");
        send_line(text);
        cJSON_free(text);
        cJSON_Delete(reply);
        cJSON_Delete(request);
    }
    free(line);
    return 0;
}
