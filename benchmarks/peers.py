"""The other checkers, each at its defaults, judging a candidate's result on a case.

Each gives True for a pass. They are given the candidate's gradients as a custom derivative.
"""

import numpy as np
import torch

from backcheck.oracles import torch_autograd


def _tensors(case, arrays):
    dtype = getattr(torch, case.dtype)
    return [torch.from_numpy(np.asarray(array, case.x.dtype)).to(dtype) for array in arrays]


def _parameters(case):
    return [*(each.weights for each in case.layers), *(each.biases for each in case.layers)]


def _torch_loss(case):
    x, y = _tensors(case, [case.x, case.y])
    T = len(case.layers)
    return lambda *p: torch_autograd.objective(case, x, p[:T], p[T:], y)[0]


def assert_close(case, result):
    """PyTorch autograd in the case's dtype, then `torch.testing.assert_close` on each array."""
    leaves = [each.requires_grad_() for each in _tensors(case, _parameters(case))]
    expected = torch.autograd.grad(_torch_loss(case)(*leaves), leaves)
    try:
        for got, want in zip(_tensors(case, [*result.weights, *result.biases]), expected):
            torch.testing.assert_close(got, want)
    except AssertionError:
        return False
    return True


def gradcheck(case, result):
    loss, gradients = _torch_loss(case), _tensors(case, [*result.weights, *result.biases])

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *parameters):
            return loss(*parameters)

        @staticmethod
        def backward(ctx, upstream):
            return tuple(upstream * each for each in gradients)

    leaves = [each.clone().requires_grad_() for each in _tensors(case, _parameters(case))]
    return torch.autograd.gradcheck(Custom.apply, leaves, raise_exception=False)


def check_grads(case, result):
    """The reverse-mode check of `jax.test_util.check_grads`, which takes values and a pullback."""
    import jax
    from jax.test_util import check_vjp

    dtype, loss = jax.numpy.dtype(case.dtype), _torch_loss(case)
    gradients = [np.asarray(each).astype(dtype) for each in (*result.weights, *result.biases)]

    # PyTorch computes the values, in the same dtype: JAX would compile anew for every shape.
    def value(*parameters):
        return np.asarray(loss(*_tensors(case, parameters)).item()).astype(dtype)

    def pullback(upstream):
        return tuple((upstream * each).astype(dtype) for each in gradients)

    with jax.enable_x64(True):
        try:
            arguments = tuple(each.astype(dtype) for each in _parameters(case))
            check_vjp(value, lambda *p: (value(*p), pullback), arguments)
        except AssertionError:
            return False
    return True


PEERS = {"gradcheck": gradcheck, "check_grads": check_grads, "assert_close": assert_close}

if __name__ == "__main__":  # the script that a cold `backcheck check` is timed against
    from subjects import backprop, small_networks

    assert all(assert_close(case, backprop(case)) for case in small_networks(200, seed=1))
