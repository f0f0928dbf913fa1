// brain.js 1.6.1, which offers a training step on one sample, in float32.
// The arguments are the activations to declare.
//
//   make -C examples js
//   backcheck check -- node examples/js/brain.js               # sigmoid, tanh and relu pass
//   backcheck check -- node examples/js/brain.js leaky_relu    # fails: forward

const readline = require("node:readline");
const { NeuralNetwork } = require("brain.js");

const names = process.argv.slice(2);
const declaration = {
  backcheck: 1,
  activations: names.length ? names : ["sigmoid", "tanh", "relu"],
  losses: ["half_squared_error"],
  same_activation: "all",
  batch: [1, 1],
  dtype: "float32",
  returns: "weights",
};

function step({ id, layers, learning_rate: learningRate, x: [input], y: [output] }) {
  const activation = layers[0].activation.replace("_", "-");
  // Momentum cannot be 0 here, but it has no effect on a first step.
  const net = new NeuralNetwork({ activation, learningRate, leakyReluAlpha: layers[0].param });
  net.sizes = [input.length, ...layers.map((layer) => layer.biases.length)];
  net.initialize();
  layers.forEach((layer, k) => {
    net.weights[k + 1] = layer.weights.map((row) => Float32Array.from(row)); // 0 is the input
    net.biases[k + 1] = Float32Array.from(layer.biases);
  });

  const outputs = [[...net.run(input)]];
  net.trainPattern({ input, output });
  // JSON.stringify writes a typed array as an object, so copy each into a plain one.
  const weights = net.weights.slice(1).map((rows) => rows.map((row) => [...row]));
  const biases = net.biases.slice(1).map((row) => [...row]);
  return { id, weights, biases, outputs };
}

console.log(JSON.stringify(declaration));
readline.createInterface({ input: process.stdin }).on("line", (line) => {
  console.log(JSON.stringify(step(JSON.parse(line))));
});
