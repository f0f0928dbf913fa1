// TensorFlow.js 4.22.0 on its CPU backend. The argument is the operation to declare.
//
//   make -C examples js
//   backcheck check -- node examples/js/tfjs.js conv2d        # passes
//   backcheck check -- node examples/js/tfjs.js avg_pool2d    # fails: gradient of x
//
// The average pooling leaves the padding out of its count, but its gradient counts it.

const readline = require("node:readline");
const tf = require("@tensorflow/tfjs-core");
require("@tensorflow/tfjs-backend-cpu");
require("@tensorflow/tfjs-layers"); // registers the gradients, which the core's Node build lacks

// backcheck's images are [n, c, h, w] and its filters [o, c, kh, kw].
// TensorFlow's are [n, h, w, c] and [kh, kw, c, o].
const channelsLast = (image) => tf.transpose(image, [0, 2, 3, 1]);
const channelsFirst = (image) => tf.transpose(image, [0, 3, 1, 2]);
const filters = (weight) => tf.transpose(weight, [2, 3, 1, 0]);
const sides = ([rows, columns]) => [[0, 0], [rows, rows], [columns, columns], [0, 0]];

const OPERATIONS = {
  conv2d: {
    inputs: ["x", "weight"],
    settings: { stride: "any", padding: "any" },
    forward: ([x, weight], { stride, padding }) =>
      tf.conv2d(channelsLast(x), filters(weight), stride, sides(padding)),
  },
  avg_pool2d: {
    inputs: ["x"],
    settings: { size: "any", stride: "any", padding: "any", count_padding: [false] },
    forward: ([x], { size, stride, padding }) =>
      tf.avgPool(channelsLast(x), size, stride, sides(padding)),
  },
};

const operation = process.argv[2];
const { inputs: names, settings, forward } = OPERATIONS[operation];

const toTensor = ({ shape, data }) => tf.tensor(data, shape, "float32");
const toArray = (tensor) => ({ shape: tensor.shape, data: [...tensor.dataSync()] });

function answer({ id, inputs, settings, upstream }) {
  const differentiate = tf.valueAndGrads((...tensors) => channelsFirst(forward(tensors, settings)));
  const tensors = names.map((name) => toTensor(inputs[name]));
  const { value, grads } = differentiate(tensors, toTensor(upstream));
  const gradients = Object.fromEntries(names.map((name, k) => [name, toArray(grads[k])]));
  return { id, outputs: toArray(value), gradients };
}

console.log(JSON.stringify({ backcheck: 1, operation, inputs: names, settings, dtype: "float32" }));
readline.createInterface({ input: process.stdin }).on("line", (line) => {
  console.log(tf.tidy(() => JSON.stringify(answer(JSON.parse(line)))));
});
