// Jobs to start from. They need nothing stored, and run on any device.

/** @type {Record<string, string>} */
export const EXAMPLES = {
  "Ripples in a pond": `{
  "explain": true,
  "inputs": {
    "stones_x": {"dtype": "f32", "data": [[[-14]], [[12]], [[3]]]},
    "stones_y": {"dtype": "f32", "data": [[[-8]], [[-11]], [[13]]]},
    "step": {"dtype": "f32", "data": 0.2}
  },
  "wave": {
    "constants": {
      "left": {"dtype": "f32", "data": -48},
      "right": {"dtype": "f32", "data": 48},
      "top": {"dtype": "f32", "data": -32},
      "bottom": {"dtype": "f32", "data": 32},
      "axis": {"dtype": "i64", "data": [1]}
    },
    "nodes": [
      {"op": "Range", "in": ["left", "right", "step"], "out": ["x"]},
      {"op": "Range", "in": ["top", "bottom", "step"], "out": ["row"]},
      {"op": "Unsqueeze", "in": ["row", "axis"], "out": ["y"]},
      {"op": "Sub", "in": ["x", "stones_x"], "out": ["dx"]},
      {"op": "Sub", "in": ["y", "stones_y"], "out": ["dy"]},
      {"op": "Mul", "in": ["dx", "dx"], "out": ["dx2"]},
      {"op": "Mul", "in": ["dy", "dy"], "out": ["dy2"]},
      {"op": "Add", "in": ["dx2", "dy2"], "out": ["square"]},
      {"op": "Sqrt", "in": ["square"], "out": ["distance"]},
      {"op": "Sin", "in": ["distance"], "out": ["ripples"]},
      {"op": "ReduceSum", "in": ["ripples"], "out": ["pond"],
       "attrs": {"axes": [0], "keepdims": false}}
    ],
    "outputs": ["pond"]
  }
}`,

  "A classifier": `{
  "explain": true,
  "inputs": {"x": [[0.5, -1], [2, 0.25], [-1, 1]]},
  "wave": {
    "inputs": {"x": {"dtype": "f32", "shape": ["n", 2]}},
    "constants": {
      "w": {"dtype": "f32", "data": [[1, 2, -1], [-2, 1, 3]]},
      "b": {"dtype": "f32", "data": [0.1, 0, -0.1]}
    },
    "nodes": [
      {"op": "MatMul", "in": ["x", "w"], "out": ["h"]},
      {"op": "Add", "in": ["h", "b"], "out": ["scores"]},
      {"op": "Softmax", "in": ["scores"], "out": ["chances"]},
      {"op": "ArgMax", "in": ["scores"], "out": ["class"],
       "attrs": {"axis": 1, "keepdims": false}}
    ],
    "outputs": ["chances", "class"]
  }
}`,

  "Random walks": `{
  "explain": true,
  "inputs": {
    "shape": {"dtype": "i64", "data": [5, 2000]},
    "seed": {"dtype": "i64", "data": 7}
  },
  "wave": {
    "constants": {"axis": {"dtype": "i64", "data": 1}},
    "nodes": [
      {"op": "Random", "in": ["shape", "seed"], "out": ["steps"],
       "attrs": {"distribution": "normal"}},
      {"op": "CumSum", "in": ["steps", "axis"], "out": ["walks"]}
    ],
    "outputs": ["walks"]
  }
}`,

  "A WGSL kernel": `{
  "explain": true,
  "inputs": {"c": {"dtype": "f32", "data": [-0.79, 0.15]}},
  "wave": {
    "nodes": [
      {"op": "Kernel", "in": ["c"], "out": ["julia"], "attrs": {
        "language": "wgsl",
        "workgroups": [80, 50],
        "outputs": [{"dtype": "u32", "shape": [400, 640]}],
        "source": ${JSON.stringify(
          [
            "@group(0) @binding(0) var<storage, read> c: array<f32>;",
            "@group(0) @binding(1) var<storage, read_write> julia: array<u32>;",
            "@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) at: vec3u) {",
            "var z = (vec2f(at.xy) - vec2(320, 200)) / 200; var turns = 0u;",
            "while turns < 200 && dot(z, z) < 4 {",
            "z = vec2(z.x * z.x - z.y * z.y + c[0], 2 * z.x * z.y + c[1]); turns++; }",
            "julia[at.y * 640 + at.x] = turns; }",
          ].join(" "),
        )}
      }}
    ],
    "outputs": ["julia"]
  }
}`,
};
