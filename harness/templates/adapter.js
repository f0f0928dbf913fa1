// A backcheck adapter around a small correct network. It passes as it is:
//
//   backcheck check -- node adapter.js
//
// Replace the network with calls to your own, and declare what yours supports.

// ---- Your network: replace this -----------------------------------------------------------------

// Each activation stands beside its derivative, which is written in terms of its output a.
const ACTIVATIONS = {
  identity: { f: (z) => z, slope: () => 1 },
  sigmoid: { f: (z) => 1 / (1 + Math.exp(-z)), slope: (a) => a * (1 - a) },
  tanh: { f: Math.tanh, slope: (a) => 1 - a * a },
  relu: { f: (z) => Math.max(z, 0), slope: (a) => (a > 0 ? 1 : 0) },
};

const dot = (u, v) => u.reduce((sum, value, i) => sum + value * v[i], 0);
const zeros = (like) => like.map(() => 0);

// Returns one sample's input and then each layer's outputs.
function forward(layers, input) {
  const a = [input];
  layers.forEach(({ weights, biases, activation }, k) => {
    a.push(weights.map((row, i) => ACTIVATIONS[activation].f(dot(row, a[k]) + biases[i])));
  });
  return a;
}

// Adds one sample's gradients to dW and db. `error` is the loss's gradient at the outputs.
function backward(layers, a, error, dW, db) {
  for (let k = layers.length - 1; k >= 0; k--) {
    const { weights, activation } = layers[k];
    const deltas = error.map((e, i) => e * ACTIVATIONS[activation].slope(a[k + 1][i]));
    error = zeros(a[k]);
    deltas.forEach((delta, i) => {
      db[k][i] += delta;
      for (let j = 0; j < error.length; j++) {
        dW[k][i][j] += delta * a[k][j];
        error[j] += delta * weights[i][j];
      }
    });
  }
}

// Half the squared error and its gradients, summed over the samples.
function backprop(layers, x, y) {
  const dW = layers.map((layer) => layer.weights.map(zeros));
  const db = layers.map((layer) => zeros(layer.biases));
  const outputs = [];
  let loss = 0;
  x.forEach((input, sample) => {
    const a = forward(layers, input);
    const error = a.at(-1).map((output, i) => output - y[sample][i]);
    backward(layers, a, error, dW, db);
    outputs.push(a.at(-1));
    loss += dot(error, error) / 2;
  });
  return { dW, db, loss, outputs };
}

// ---- The adapter --------------------------------------------------------------------------------

// backcheck sends only what is declared. Other keys describe other code, for example
// dtype: "float32", reduction: "mean", batch: [1, 1], or returns: "weights" for a training step.
const DECLARATION = {
  backcheck: 1,
  activations: ["identity", "sigmoid", "tanh", "relu"],
  losses: ["half_squared_error"],
};

// x and y have one row a sample. weights[i][j] leads from unit j of the layer before to unit i,
// and dW has the same layout. Answer with plain arrays: JSON writes a typed array as an object.
function answer({ id, layers, x, y }) {
  const { dW, db, loss, outputs } = backprop(layers, x, y);
  // The loss and the outputs are optional. They tell a forward fault from a backward one.
  return { id, weights: dW, biases: db, loss, outputs };
}

// One JSON object a line: the declaration, then an answer to each case. Other output is a log.
async function main() {
  const readline = await import("node:readline"); // works in CommonJS and in an ES module
  console.log(JSON.stringify(DECLARATION));
  for await (const line of readline.createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(answer(JSON.parse(line))));
  }
}

main();
