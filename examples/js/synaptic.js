// synaptic 1.1.4, which steps each layer before it sends the error back through it.
//
//   make -C examples js
//   backcheck check -- node examples/js/synaptic.js    # fails: updated_weights_in_backward

const readline = require("node:readline");
const { Layer, Neuron } = require("synaptic");

const { IDENTITY, LOGISTIC, TANH, RELU } = Neuron.squash;
const SQUASH = { identity: IDENTITY, sigmoid: LOGISTIC, tanh: TANH, relu: RELU };
const declaration = {
  backcheck: 1,
  activations: Object.keys(SQUASH),
  // Its output delta is always a - y, which is right for these two pairs.
  losses: { half_squared_error: ["identity"], binary_cross_entropy: ["sigmoid"] },
  batch: [1, 1],
  width: [1, 33], // connecting two layers takes cubic time
  depth: [1, 4], // the fault compounds with each layer, until the numbers overflow
  returns: "weights",
};

function step({ id, layers, learning_rate: rate, x: [x], y: [y] }) {
  const net = [new Layer(x.length), ...layers.map((layer) => new Layer(layer.biases.length))];
  const links = layers.map(({ weights, biases, activation }, k) =>
    net[k + 1].list.map((neuron, i) => {
      Object.assign(neuron, { bias: biases[i], squash: SQUASH[activation] });
      return net[k].list.map((source, j) => source.project(neuron, weights[i][j]));
    }),
  );

  const outputs = net.map((layer, k) => layer.activate(k === 0 ? x : undefined)).slice(-1);
  net.at(-1).propagate(rate, y);
  for (const hidden of net.slice(1, -1).reverse()) hidden.propagate(rate);

  const weights = links.map((rows) => rows.map((row) => row.map((link) => link.weight)));
  const biases = net.slice(1).map((layer) => layer.list.map((neuron) => neuron.bias));
  return { id, weights, biases, outputs };
}

console.log(JSON.stringify(declaration));
readline.createInterface({ input: process.stdin }).on("line", (line) => {
  console.log(JSON.stringify(step(JSON.parse(line))));
});
