/* Matrices go row by row: weights[i * inputs + j] leads from input j to unit i, and x and y have
 * one row a sample. */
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
