/* A layer norm and causal attention, which ../c_layers.py compiles and checks.
 *
 * Arrays are row-major. Each backward pass adds to its gradients, since a residual branch or an
 * earlier batch may have left its share there.
 */
#include <math.h>

static float dot(const float *a, const float *b, int n) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += a[j] * b[j];
    return sum;
}

/* x and y are [rows, d]. The backward pass needs each row's mean and scale. */
void layer_norm(float *y, float *mean, float *scale, const float *x, const float *weight,
                const float *bias, int rows, int d, float eps) {
    for (int i = 0; i < rows; i++, x += d, y += d) {
        float sum = 0, squares = 0;
        for (int j = 0; j < d; j++) sum += x[j];
        mean[i] = sum / d;
        for (int j = 0; j < d; j++) squares += (x[j] - mean[i]) * (x[j] - mean[i]);
        scale[i] = 1 / sqrtf(squares / d + eps);
        for (int j = 0; j < d; j++) y[j] = (x[j] - mean[i]) * scale[i] * weight[j] + bias[j];
    }
}

void layer_norm_backward(float *dx, float *dweight, float *dbias, const float *dy,
                         const float *mean, const float *scale, const float *x,
                         const float *weight, int rows, int d) {
    for (int i = 0; i < rows; i++, x += d, dy += d, dx += d) {
        float z[d], dz[d];
        for (int j = 0; j < d; j++) {
            z[j] = (x[j] - mean[i]) * scale[i];
            dz[j] = dy[j] * weight[j];
        }
        float through_mean = dot(dy, weight, d) / d, through_variance = dot(dz, z, d) / d;
        for (int j = 0; j < d; j++) {
            dx[j] += scale[i] * (dz[j] - through_mean - z[j] * through_variance);
            dweight[j] += dy[j] * z[j];
            dbias[j] += dy[j];
        }
    }
}

/* q, k, v and y are [heads, t, d]. The backward pass needs the shares p, which are [heads, t, t]. */
void attention(float *y, float *p, const float *q, const float *k, const float *v, int heads,
               int t, int d) {
    for (int head = 0; head < heads; head++, k += t * d, v += t * d) {
        for (int i = 0; i < t; i++, q += d, y += d, p += t) { /* query i sees the keys 0 to i */
            float largest = -INFINITY, sum = 0;
            for (int s = 0; s <= i; s++) p[s] = dot(q, k + s * d, d) / sqrtf(d);
            for (int s = 0; s <= i; s++) largest = fmaxf(largest, p[s]);
            for (int s = 0; s <= i; s++) p[s] = expf(p[s] - largest);
            for (int s = 0; s <= i; s++) sum += p[s];
            for (int s = 0; s <= i; s++) p[s] /= sum;
            for (int j = 0; j < d; j++) {
                y[j] = 0;
                for (int s = 0; s <= i; s++) y[j] += p[s] * v[s * d + j];
            }
        }
    }
}

void attention_backward(float *dq, float *dk, float *dv, const float *dy, const float *p,
                        const float *q, const float *k, const float *v, int heads, int t, int d) {
    for (int head = 0; head < heads; head++, k += t * d, v += t * d, dk += t * d, dv += t * d) {
        for (int i = 0; i < t; i++, q += d, dq += d, dy += d, p += t) {
            float dp[t], dscore[t];
            for (int s = 0; s <= i; s++) dp[s] = dot(dy, v + s * d, d);
            float through_sum = dot(p, dp, i + 1);
            for (int s = 0; s <= i; s++) dscore[s] = p[s] * (dp[s] - through_sum) / sqrtf(d);
            for (int j = 0; j < d; j++) {
                float through_keys = 0;
                for (int s = 0; s <= i; s++) {
                    through_keys += dscore[s] * k[s * d + j];
                    dk[s * d + j] += dscore[s] * q[j];
                    dv[s * d + j] += p[s] * dy[j];
                }
                dq[j] += through_keys;
            }
        }
    }
}
