"""A custom GELU in PyTorch, checked against the built-in one.

backcheck check examples/torch_gelu.py:right    # passes
backcheck check examples/torch_gelu.py:mixed    # fails: gradient of z, gelu_variant
"""

import math

import torch

import backcheck


def normal_cdf(z):
    return (1 + torch.erf(z / math.sqrt(2))) / 2


class Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * normal_cdf(z)

    @staticmethod
    def backward(ctx, grad):
        (z,) = ctx.saved_tensors
        return grad * (normal_cdf(z) + z * torch.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))


class MixedGelu(Gelu):
    """The erf form forward and the tanh form backward. The slopes differ by less than 0.001."""

    @staticmethod
    def backward(ctx, grad):
        (z,) = ctx.saved_tensors
        scale = math.sqrt(2 / math.pi)
        t = torch.tanh(scale * (z + 0.044715 * z**3))
        return grad * (1 + t + z * (1 - t**2) * scale * (1 + 3 * 0.044715 * z**2)) / 2


right = backcheck.kernel(Gelu, "gelu")
mixed = backcheck.kernel(MixedGelu, "gelu")
