// The small ViT's forward pass, as countrysense/model/vit.py has it. A matrix is an array of rows.
function makeVit(shape, encoded) {
  const weights = {};
  for (const [name, text] of Object.entries(encoded)) {
    weights[name] = new Float32Array(Uint8Array.from(atob(text), letter => letter.charCodeAt(0)).buffer);
  }
  const add = (a, b) => a.map((value, i) => value + b[i]);

  function linear(x, weight, bias) {
    const out = new Float32Array(weight.length / x.length);
    for (let row = 0, at = 0; row < out.length; row++) {
      let total = bias ? bias[row] : 0;
      for (let i = 0; i < x.length; i++) total += weight[at++] * x[i];
      out[row] = total;
    }
    return out;
  }
  const layer = (x, name) => linear(x, weights[name + "weight"], weights[name + "bias"]);

  function norm(x, name) {
    const mean = sum(x) / x.length, spread = Math.sqrt(sum(x.map(value => (value - mean) ** 2)) / x.length + 1e-5);
    const scale = weights[name + "weight"], shift = weights[name + "bias"];
    return x.map((value, i) => (value - mean) / spread * scale[i] + shift[i]);
  }

  // Also gives, for each head, how much each token takes from each other.
  function attention(tokens, name) {
    const { width, heads } = shape, size = width / heads;
    const qkv = tokens.map(x => layer(x, name + "in_proj_")), mixed = tokens.map(() => new Float32Array(width)), maps = [];
    for (let start = 0; start < width; start += size) {
      maps.push(qkv.map((own, token) => {
        const shares = softmax(qkv.map(other => {
          let match = 0;
          for (let i = start; i < start + size; i++) match += own[i] * other[width + i];
          return match / Math.sqrt(size);
        }));
        qkv.forEach((other, j) => {
          for (let i = start; i < start + size; i++) mixed[token][i] += shares[j] * other[2 * width + i];
        });
        return shares;
      }));
    }
    return [mixed.map(x => layer(x, name + "out_proj.")), maps];
  }

  const mlp = (x, name) => layer(layer(x, name + "c_fc.").map(h => h / (1 + Math.exp(-1.702 * h))), name + "c_proj.");

  // `pixels` is (3, size, size), flat, from 0 to 1. The result has the logits and every step on the way.
  return function forward(pixels) {
    const { size, patch, width, depth } = shape, patches = [];
    for (let top = 0; top < size; top += patch) {
      for (let left = 0; left < size; left += patch) {
        const numbers = new Float32Array(3 * patch * patch).map((_, i) => {
          const colour = Math.floor(i / patch ** 2), y = top + Math.floor(i / patch) % patch, x = left + i % patch;
          return (pixels[(colour * size + y) * size + x] - shape.mean[colour]) / shape.std[colour];
        });
        patches.push(linear(numbers, weights["tail.conv1.weight"]));
      }
    }
    const place = i => weights["tail.positional_embedding"].subarray(i * width, (i + 1) * width);
    let x = [weights["tail.class_embedding"], ...patches].map((token, i) => norm(add(token, place(i)), "tail.ln_pre."));
    const blocks = [];
    for (let number = 0; number < depth; number++) {
      const name = `tail.blocks.${number}.`, normed = x.map(token => norm(token, name + "ln_1."));
      const [collected, maps] = attention(normed, name + "attn.");
      const middle = x.map((token, i) => add(token, collected[i])), again = middle.map(token => norm(token, name + "ln_2."));
      const worked = again.map(token => mlp(token, name + "mlp.")), out = middle.map((token, i) => add(token, worked[i]));
      blocks.push({ maps, steps: [x, normed, collected, middle, again, worked, out] });
      x = out;
    }
    const features = norm(x[0], "tail.ln_post."), logits = layer(features, "head.");
    return { blocks, features, logits, chances: softmax(logits) };
  };
}
