"""The usual ways to test a PyTorch kernel, each at its defaults. Each gives True for a pass."""

import torch


class _Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return (g.double() * ctx.factor).to(g.dtype), None


def bound(call, case, wanted, error=0.0):
    """A function of the inputs that have gradients, with an error in the first one's."""

    def function(*varied):
        dtype = varied[0].dtype
        inputs = {name: _tensor(x, dtype) for name, x in case.inputs.items()}
        inputs |= zip(wanted, [_Scaled.apply(varied[0], 1 + error), *varied[1:]])
        return call(inputs, case.settings)

    return function


def _tensor(array, dtype):
    tensor = torch.tensor(array)
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def leaves(case, wanted, dtype=None):
    dtype = getattr(torch, dtype or case.dtype)
    return [_tensor(case.inputs[name], dtype).requires_grad_() for name in wanted]


def gradients(function, case, wanted, dtype=None):
    inputs = leaves(case, wanted, dtype)
    output = function(*inputs)
    return torch.autograd.grad(output, inputs, _tensor(case.upstream, output.dtype))


def gradcheck(kernel, plain, case, wanted, fast=False):
    return torch.autograd.gradcheck(
        kernel, leaves(case, wanted), raise_exception=False, fast_mode=fast
    )


def assert_close(kernel, plain, case, wanted):
    try:
        torch.testing.assert_close(gradients(kernel, case, wanted), gradients(plain, case, wanted))
    except AssertionError:
        return False
    return True


def twice_the_plain_error(kernel, plain, case, wanted):
    """Each gradient's worst error is at most twice the plain version's in the same dtype."""
    found = (gradients(each, case, wanted) for each in (kernel, plain))
    return all(
        (got - true).abs().max() <= 2 * (usual - true).abs().max()
        for got, usual, true in zip(*found, gradients(plain, case, wanted, "float64"))
    )


PEERS = {
    "gradcheck": gradcheck,
    "assert_close": assert_close,
    "twice the plain error": twice_the_plain_error,
}
