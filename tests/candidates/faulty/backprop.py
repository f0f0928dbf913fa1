"""A correct backward pass, cut into steps so that a fault need override only one."""

from types import MappingProxyType

import numpy as np

import backcheck

from .activations import Activation
from .losses import FUSED, PLAIN

LOSS = ("loss",)
OUTPUTS = ("outputs",)
INPUT_GRADIENT = ("input_gradient",)
VALUES = LOSS + OUTPUTS
EVERYTHING = VALUES + INPUT_GRADIENT


def registrar(table):
    """A decorator factory that describes a subclass of `Backprop` and files it in `table`."""

    def fault(name, equation, parts=(), *, otherwise=None, **needs):
        def register(cls):
            cls.equation, cls.otherwise, cls.parts, cls.needs = equation, otherwise, parts, needs
            table[name] = cls
            return cls

        return register

    return fault


class Backprop:
    """Layers count from 1 to T, with q[k] = r[k-1] @ w[k].T + b[k] and r[k] = f[k](q[k])."""

    equation = None  # where a report should locate the fault
    otherwise = None  # what it sees instead, on shapes for which the fault gives no numbers
    parts = EVERYTHING  # the optional parts of a Result that are filled in
    needs = MappingProxyType({})  # what must be declared for the fault to show

    def __init__(self, declaration):
        self.has_biases = declaration.get("bias", True)
        self.takes_step = declaration.get("returns") == "weights"
        self.memory = {}  # outlives a call, for the faults that keep state

    def run(self, case):
        with np.errstate(all="ignore"):
            self.load(case)
            self.forward()
            self.backward()
            return self.result()

    def load(self, case):
        self.case = case
        layers = dict(enumerate(case.layers, 1))
        self.T = len(layers)
        self.w = {k: self.array(layer.weights) for k, layer in layers.items()}
        self.b = {k: self.array(layer.biases) for k, layer in layers.items()}
        self.f = {k: Activation(layer.activation, layer.param) for k, layer in layers.items()}
        self.x, self.y = self.array(case.x), self.array(case.y)
        self.head = (case.loss, self.f[self.T].name)

    def array(self, values):
        return np.asarray(values)

    def forward(self):
        self.q, self.r = {}, {0: self.x}
        for k in range(1, self.T + 1):
            self.q[k] = self.weighted_sum(k)
            self.r[k] = self.activate(k)
        self.z, self.a = self.q[self.T], self.r[self.T]

    def weighted_sum(self, k):
        return self.r[k - 1] @ self.w[k].T + self.b[k]

    def activate(self, k):
        return self.f[k](self.q[k])

    def loss_terms(self):
        if self.head in FUSED:
            return FUSED[self.head][0](self.z, self.y)
        return PLAIN[self.case.loss][0](self.a, self.y, self.case.loss_param)

    def divisor(self):
        samples, outputs = self.y.shape
        divisors = {"mean": samples, "mean_outputs": outputs, "mean_all": samples * outputs}
        return divisors.get(self.case.reduction, 1)

    def loss(self):
        squares = sum((w * w).sum() for w in self.w.values()) if self.case.l2 else 0
        return self.loss_terms().sum() / self.divisor() + self.case.l2 / 2 * squares

    def backward(self):
        self.delta = {self.T: self.output_delta() / self.divisor()}
        self.dw, self.db = {}, {}
        for k in range(self.T, 0, -1):
            self.dw[k] = self.weight_gradient(k) + self.penalty_gradient(k)
            self.db[k] = self.bias_gradient(k)
            if k > 1:
                self.delta[k - 1] = self.hidden_delta(k - 1)

    def loss_slope(self):
        return PLAIN[self.case.loss][1](self.a, self.y, self.case.loss_param)

    def through_activation(self, k, gradient):
        return self.f[k].pull_back(self.q[k], self.r[k], gradient)

    def output_delta(self):
        if self.head in FUSED:
            return FUSED[self.head][1](self.z, self.a, self.y)
        return self.through_activation(self.T, self.loss_slope())

    def send_back(self, k):
        """The gradient by r[k-1], for a hidden layer k-1."""
        return self.delta[k] @ self.w[k]

    def hidden_delta(self, k):
        return self.through_activation(k, self.send_back(k + 1))

    def weight_gradient(self, k):
        return self.delta[k].T @ self.r[k - 1]

    def penalty_gradient(self, k):
        return self.case.l2 * self.w[k]

    def bias_gradient(self, k):
        return self.delta[k].sum(0)

    def input_gradient(self):
        return self.delta[1] @ self.w[1]

    def outputs(self):
        return self.a

    def answer(self, parameters, gradients):
        if self.takes_step:
            return [parameters[k] - self.case.learning_rate * gradients[k] for k in parameters]
        return [gradients[k] for k in parameters]

    def result(self):
        return backcheck.Result(
            weights=self.answer(self.w, self.dw),
            biases=self.answer(self.b, self.db) if self.has_biases else None,
            **{part: getattr(self, part)() for part in self.parts},
        )
