// An input that a request leaves out is made up, at the size in "shapes".

export const EXAMPLES = {
  "Soft nearest neighbours": `{
  "graph": {
    "inputs": {
      "query": {"dtype": "float32", "shape": ["m", 1, 64]},
      "keys": {"dtype": "float32", "shape": ["n", 64]}
    },
    "nodes": [
      {"op": "Sub", "inputs": ["query", "keys"], "outputs": ["gap"]},
      {"op": "Abs", "inputs": ["gap"], "outputs": ["size"]},
      {"op": "ReduceSum", "inputs": ["size", [-1]],
       "outputs": ["far"], "attributes": {"keepdims": 0}},
      {"op": "Mul", "inputs": ["far", -0.5], "outputs": ["score"]},
      {"op": "Softmax", "inputs": ["score"], "outputs": ["share"]},
      {"op": "MatMul", "inputs": ["share", "keys"], "outputs": ["v"]},
      {"op": "Tanh", "inputs": ["v"], "outputs": ["y"]}
    ],
    "outputs": ["y"]
  },
  "shapes": {"query": [512, 1, 64], "keys": [512, 64]}
}
`,
  "Feed-forward block": `{
  "graph": {
    "inputs": {
      "x": {"dtype": "float32", "shape": ["tokens", 64]},
      "up": {"dtype": "float32", "shape": [64, 256]},
      "down": {"dtype": "float32", "shape": [256, 64]}
    },
    "nodes": [
      {"op": "MatMul", "inputs": ["x", "up"], "outputs": ["wide"]},
      {"op": "Sigmoid", "inputs": ["wide"], "outputs": ["gate"]},
      {"op": "Mul", "inputs": ["wide", "gate"], "outputs": ["silu"]},
      {"op": "MatMul", "inputs": ["silu", "down"], "outputs": ["h"]},
      {"op": "Add", "inputs": ["h", "x"], "outputs": ["sum"]},
      {"op": "Mul", "inputs": ["sum", 0.125], "outputs": ["scaled"]},
      {"op": "Softmax", "inputs": ["scaled"], "outputs": ["y"]}
    ],
    "outputs": ["y"]
  },
  "shapes": {"x": [2048, 64]}
}
`,
  "First request": `{
  "graph": {
    "inputs": {"x": {"dtype": "float32", "shape": ["batch", 3]}},
    "constants": {"w": {"dtype": "float32", "data": [1, 2, 3]}},
    "nodes": [
      {"op": "Mul", "inputs": ["x", "w"], "outputs": ["t"]},
      {"op": "Add", "inputs": ["t", 0.5], "outputs": ["u"]},
      {"op": "Softmax", "inputs": ["u"], "outputs": ["y"]}
    ],
    "outputs": ["y"]
  },
  "inputs": {"x": [[1, 0, -1]]}
}
`,
  "Image preprocessing": `{
  "graph": {
    "inputs": {
      "frame": {"dtype": "uint8", "shape": [1, 720, 1280, 3]}
    },
    "nodes": [
      {"op": "Cast", "inputs": ["frame"], "outputs": ["real"],
       "attributes": {"to": "float32"}},
      {"op": "Transpose", "inputs": ["real"], "outputs": ["planes"],
       "attributes": {"perm": [0, 3, 1, 2]}},
      {"op": "Resize", "inputs": ["planes", null, [1, 1, 0.5, 0.5]],
       "outputs": ["small"], "attributes": {"mode": "linear"}},
      {"op": "Sub", "inputs": ["small", [[[124]], [[116]], [[104]]]],
       "outputs": ["centred"]},
      {"op": "Div", "inputs": ["centred", 58], "outputs": ["image"]}
    ],
    "outputs": ["image"]
  }
}
`,
  "Layer norm, spelt out": `{
  "graph": {
    "inputs": {
      "x": {"dtype": "float32", "shape": ["rows", 768]},
      "skip": {"dtype": "float32", "shape": ["rows", 768]}
    },
    "nodes": [
      {"op": "Add", "inputs": ["x", "skip"], "outputs": ["s"]},
      {"op": "ReduceMean", "inputs": ["s", [-1]], "outputs": ["mean"]},
      {"op": "Sub", "inputs": ["s", "mean"], "outputs": ["c"]},
      {"op": "Mul", "inputs": ["c", "c"], "outputs": ["cc"]},
      {"op": "ReduceMean", "inputs": ["cc", [-1]], "outputs": ["v"]},
      {"op": "Add", "inputs": ["v", 1e-5], "outputs": ["padded"]},
      {"op": "Sqrt", "inputs": ["padded"], "outputs": ["spread"]},
      {"op": "Div", "inputs": ["c", "spread"], "outputs": ["y"]}
    ],
    "outputs": ["y"]
  },
  "shapes": {"x": [512, 768]}
}
`,
  "Convolution and pooling": `{
  "graph": {
    "inputs": {
      "x": {"dtype": "float32", "shape": ["batch", 16, 96, 96]},
      "w": {"dtype": "float32", "shape": [16, 16, 3, 3]}
    },
    "nodes": [
      {"op": "Conv", "inputs": ["x", "w"], "outputs": ["c"],
       "attributes": {"pads": [1, 1, 1, 1]}},
      {"op": "Add", "inputs": ["c", "x"], "outputs": ["sum"]},
      {"op": "Relu", "inputs": ["sum"], "outputs": ["r"]},
      {"op": "MaxPool", "inputs": ["r"], "outputs": ["p"],
       "attributes": {"kernel_shape": [2, 2], "strides": [2, 2]}},
      {"op": "Tanh", "inputs": ["p"], "outputs": ["y"]}
    ],
    "outputs": ["y"]
  },
  "shapes": {"x": [2, 16, 96, 96]}
}
`,
};
