"""The plain recurrent layer and the LSTM. Their backward passes run back through time."""

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import Maths
from backcheck.impl.operations.indexed import Pass, zeros, zeros_like
from backcheck.impl.table import sigmoid


class Recurrence:
    """The step that both share: from an input x and a state h to the pre-activations z."""

    def __init__(self, weight_ih: Array, weight_hh: Array, bias: Array | None) -> None:
        self.U = weight_ih
        self.V = weight_hh
        self.b = zeros(len(weight_ih)) if bias is None else bias
        self.dU, self.dV, self.db = map(zeros_like, (self.U, self.V, self.b))

    def forward(self, x: Array, h: Array) -> Array:
        z = zeros_like(self.b)
        for k in range(len(z)):
            z[k] += sum(self.U[k, i] * x[i] for i in range(len(x))) + self.b[k]  # from_input
            z[k] += sum(self.V[k, j] * h[j] for j in range(len(h)))  # from_state
        return z

    def backward(self, dz: Array, x: Array, h: Array) -> tuple[Array, Array]:
        dx, dh = zeros_like(x), zeros_like(h)
        for k in range(len(dz)):
            self.db[k] += dz[k]
            for i in range(len(x)):
                self.dU[k, i] += dz[k] * x[i]
                dx[i] += dz[k] * self.U[k, i]
            for j in range(len(h)):
                self.dV[k, j] += dz[k] * h[j]
                dh[j] += dz[k] * self.V[k, j]
        return dx, dh

    def gradients(self) -> dict[str, Array]:
        return {"weight_ih": self.dU, "weight_hh": self.dV, "bias": self.db}


def rnn(
    m: Maths,
    g: Array,
    x: Array,
    h0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
) -> Pass:
    (T, N, H), step = g.shape, Recurrence(weight_ih, weight_hh, bias)
    h, dx, dh = zeros(T + 1, N, H), zeros_like(x), zeros(N, H)
    h[0] = h0
    for n in range(N):
        for t in range(T):
            z = step.forward(x[t, n], h[t, n])
            for j in range(H):
                h[t + 1, n, j] = m.tanh(z[j])  # state

        for t in reversed(range(T)):
            dz = zeros(H)
            for j in range(H):
                dz[j] = (g[t, n, j] + dh[n, j]) * (1 - h[t + 1, n, j] ** 2)
            dx[t, n], dh[n] = step.backward(dz, x[t, n], h[t, n])
    return h[1:], {"x": dx, "h0": dh, **step.gradients()}


def lstm(
    m: Maths,
    g: list[Array],
    x: Array,
    h0: Array,
    c0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
) -> Pass:
    """The gates lie in the order input, forget, candidate, output."""
    (T, N, H), step = g[0].shape, Recurrence(weight_ih, weight_hh, bias)
    h, c, gates = zeros(T + 1, N, H), zeros(T + 1, N, H), {}
    dx, dh, dc = zeros_like(x), zeros(N, H), g[1].copy()
    h[0], c[0] = h0, c0
    for n in range(N):
        for t in range(T):
            z = step.forward(x[t, n], h[t, n]).reshape(4, H)
            for j in range(H):
                i = sigmoid(m, z[0, j])  # input_gate
                f = sigmoid(m, z[1, j])  # forget_gate
                u = m.tanh(z[2, j])  # candidate
                o = sigmoid(m, z[3, j])  # output_gate
                c[t + 1, n, j] = f * c[t, n, j] + i * u  # cell
                h[t + 1, n, j] = o * m.tanh(c[t + 1, n, j])  # state
                gates[t, j] = i, f, u, o

        for t in reversed(range(T)):
            dz = zeros(4, H)
            for j in range(H):
                (i, f, u, o), squashed = gates[t, j], m.tanh(c[t + 1, n, j])
                dstate = g[0][t, n, j] + dh[n, j]
                dcell = dc[n, j] + dstate * o * (1 - squashed**2)
                dz[0, j] = dcell * u * i * (1 - i)
                dz[1, j] = dcell * c[t, n, j] * f * (1 - f)
                dz[2, j] = dcell * i * (1 - u**2)
                dz[3, j] = dstate * squashed * o * (1 - o)
                dc[n, j] = dcell * f
            dx[t, n], dh[n] = step.backward(dz.ravel(), x[t, n], h[t, n])
    return [h[1:], c[T]], {"x": dx, "h0": dh, "c0": dc, **step.gradients()}
