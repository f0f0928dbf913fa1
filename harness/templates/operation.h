/* Row-major. Indices and masks are doubles too, and a mask's true is 1. */
typedef struct {
    const char *name;
    int rank;
    const int64_t *shape;
    size_t count;
    const double *data;
} backcheck_array;

/* A count of 1 is a number, or 1 for true; 2 is a pair; 0 is text, or none if that is NULL. */
typedef struct {
    const char *name;
    int count;
    double value[2];
    const char *text;
} backcheck_setting;

typedef struct {
    const char *operation, *dtype;
    int input_count, setting_count, output_count, gradient_count;
    const backcheck_array *inputs;     /* in the declared order */
    const backcheck_setting *settings; /* every one, in the order of `backcheck operations` */
    const backcheck_array *upstream;   /* one for each output */
    const backcheck_array *buffers;    /* one for each gradient to be added to, or NULL */
    /* Each gradient is named as its input, and includes what its buffer held. */
    const backcheck_band *expected_outputs, *expected_gradients;
} backcheck_case;
