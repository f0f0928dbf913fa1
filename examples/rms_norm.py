"""A fused RMS norm in PyTorch, checked against a plain version.

backcheck check examples/rms_norm.py:right     # passes
backcheck check examples/rms_norm.py:faulty    # fails: gradient of x, path_missing
"""

import torch

import backcheck


class FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        z = x * scale
        ctx.save_for_backward(z, scale, weight)
        return z * weight

    @staticmethod
    def backward(ctx, dy):
        z, scale, weight = ctx.saved_tensors
        dz = dy * weight
        dx = scale * (dz - z * (dz * z).mean(-1, keepdim=True))
        return dx, (dy * z).sum_to_size(weight.shape)


class FaultyNorm(FusedNorm):
    """It forgets that the scale depends on x."""

    @staticmethod
    def backward(ctx, dy):
        z, scale, weight = ctx.saved_tensors
        return scale * dy * weight, (dy * z).sum_to_size(weight.shape)


def rms_norm(x, weight):
    variance = x.pow(2).mean(-1, keepdim=True)
    return x * torch.rsqrt(variance + 1e-6) * weight


right = backcheck.kernel(FusedNorm, rms_norm, inputs={"x": "... d", "weight": "d"})
faulty = backcheck.kernel(FaultyNorm, rms_norm, inputs={"x": "... d", "weight": "d"})
