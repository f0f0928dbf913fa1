// dlib's layer norm and convolution on the CPU, as C functions for ../dlib_layers.py.

#include <algorithm>

#include <dlib/cuda/cpu_dlib.h>

using dlib::resizable_tensor;

// A row-major array, which dlib sees as [samples, channels, rows, columns].
struct Array {
    float *data;
    long shape[4];

    resizable_tensor tensor() const {
        resizable_tensor copy(shape[0], shape[1], shape[2], shape[3]);
        std::copy_n(data, copy.size(), copy.begin());
        return copy;
    }

    void store(const dlib::tensor &values) { std::copy(values.begin(), values.end(), data); }
};

extern "C" void layer_norm(Array x, Array weight, Array bias, Array dy, Array y, Array dx,
                           Array dweight, Array dbias, double eps) {
    resizable_tensor src = x.tensor(), gamma = weight.tensor(), dest, means, invstds;
    dlib::cpu::layer_normalize(eps, dest, means, invstds, src, gamma, bias.tensor());
    y.store(dest);

    resizable_tensor src_grad = dx.tensor(), gamma_grad = dweight.tensor();
    resizable_tensor beta_grad = dbias.tensor();
    src_grad = 0;  // dlib adds to this one, and assigns the other two
    dlib::cpu::layer_normalize_gradient(eps, dy.tensor(), means, invstds, src, gamma, src_grad,
                                        gamma_grad, beta_grad);
    dx.store(src_grad);
    dweight.store(gamma_grad);
    dbias.store(beta_grad);
}

extern "C" void conv2d(Array x, Array weight, Array dy, Array y, Array dx, Array dweight,
                       int stride_y, int stride_x, int padding_y, int padding_x) {
    resizable_tensor data = x.tensor(), filters = weight.tensor(), output;
    dlib::cpu::tensor_conv conv;
    conv.setup(data, filters, stride_y, stride_x, padding_y, padding_x);
    conv(/*add_to_output=*/false, output, data, filters);
    y.store(output);

    resizable_tensor data_grad = dx.tensor(), filters_grad = dweight.tensor();
    conv.get_gradient_for_data(/*add_to_output=*/true, dy.tensor(), filters, data_grad);
    conv.get_gradient_for_filters(/*add_to_output=*/true, dy.tensor(), data, filters_grad);
    dx.store(data_grad);
    dweight.store(filters_grad);
}
