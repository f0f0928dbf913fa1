"""A custom GELU in JAX, checked against the built-in one.

backcheck check examples/jax_gelu.py:right    # passes
backcheck check examples/jax_gelu.py:mixed    # fails: gradient of z, gelu_variant
"""

import math

import jax
import jax.numpy as jnp

import backcheck


def normal_cdf(z):
    return (1 + jax.lax.erf(z / math.sqrt(2))) / 2


def erf_slope(z):
    return normal_cdf(z) + z * jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def tanh_slope(z):
    """The slope of the tanh form, which is within 0.001 of the erf form's."""
    scale = math.sqrt(2 / math.pi)
    t = jnp.tanh(scale * (z + 0.044715 * z**3))
    return (1 + t + z * (1 - t**2) * scale * (1 + 3 * 0.044715 * z**2)) / 2


def gelu_with(slope):
    @jax.custom_vjp
    def gelu(z):
        return z * normal_cdf(z)

    gelu.defvjp(fwd=lambda z: (gelu(z), z), bwd=lambda z, grad: (grad * slope(z),))
    return gelu


right = backcheck.kernel(gelu_with(erf_slope), "gelu")
mixed = backcheck.kernel(gelu_with(tanh_slope), "gelu")
