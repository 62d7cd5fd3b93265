// The figures that run the small model. They share one scene, so a change in one shows in all.
const grid = small.shape.size / small.shape.patch, forward = makeVit(small.shape, data.weights);
const builder = document.getElementById("guess"), pictures = {}, covered = new Set(), results = {};
const chosen = name => builder.querySelector(`[name=${name}]:checked`).value;
const CLUES = ["side", "line", "sign", "plant"];

// Draws the scene on a canvas, and runs the model on exactly those pixels.
function look(canvas, { mirrored = builder.querySelector("[type=checkbox]").checked, hidden = [] } = {}) {
  const key = CLUES.map(chosen).join("-"), image = pictures[key], full = canvas.width = canvas.height = image.width;
  const pen = canvas.getContext("2d", { willReadFrequently: true }), cell = full / grid, { size } = small.shape, factor = full / size;
  if (mirrored) pen.setTransform(-1, 0, 0, 1, full, 0);
  pen.drawImage(image, 0, 0);
  pen.resetTransform();
  pen.fillStyle = "#808080";
  for (const i of hidden) pen.fillRect(i % grid * cell, Math.floor(i / grid) * cell, cell, cell);
  canvas.hidden = false;
  const whole = [...hidden].length ? null : key + +mirrored;  // several figures ask about the same picture
  if (results[whole]) return results[whole];
  const bytes = pen.getImageData(0, 0, full, full).data, pixels = new Float32Array(3 * size * size);
  for (let p = 0; p < full * full; p++) {
    const at = Math.floor(p / full / factor) * size + Math.floor(p % full / factor);
    for (let colour = 0; colour < 3; colour++) pixels[colour * size * size + at] += bytes[4 * p + colour] / 255 / factor ** 2;
  }
  return whole ? results[whole] = forward(pixels) : forward(pixels);
}

const ranked = chances => small.countries.map((name, i) => [name, chances[i]]).sort((a, b) => b[1] - a[1]);
function verdict(chances) {
  const [[best, chance], [second]] = ranked(chances);
  return chance >= small.threshold ? `See on ${best}.` : `Ei tea: võib-olla ${best} või ${second}.`;
}

function copyScene(canvas) {
  const source = builder.querySelector("canvas");
  Object.assign(canvas, { width: source.width, height: source.height, hidden: false }).getContext("2d").drawImage(source, 0, 0);
}

// A grid of patches that takes a click, a tap, or the arrow keys and the space bar. A scroll is neither.
function patchPicker(svg, state, changed, pressed = changed) {
  const within = n => Math.max(0, Math.min(grid - 1, Math.floor(n)));
  svg.onclick = event => {
    const box = svg.getBoundingClientRect();
    state.patch = within(grid * (event.clientX - box.left) / box.width) + grid * within(grid * (event.clientY - box.top) / box.height);
    pressed();
  };
  svg.onkeydown = event => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], " ": [0, 0], Enter: [0, 0] }[event.key];
    if (!move) return;
    event.preventDefault();
    const at = state.patch ?? (grid + 1) * grid / 2;
    state.patch = within(at % grid + move[0]) + grid * within(at / grid + move[1]);
    (move[0] || move[1] ? changed : pressed)();
  };
}

function markPatch(svg, patch) {
  const mark = svg.querySelector("path");
  mark.setAttribute("visibility", patch === null ? "hidden" : "visible");
  mark.setAttribute("transform", `translate(${patch % grid} ${Math.floor(patch / grid)})`);
}

function strip(item, numbers) {
  const canvas = item.querySelector("canvas"), pen = Object.assign(canvas, { width: numbers.length, height: 1 }).getContext("2d");
  numbers.forEach((value, i) => {
    pen.fillStyle = `hsl(0 0% ${50 + 50 * Math.tanh(value / 2)}%)`;
    pen.fillRect(i, 0, 1, 1);
  });
  item.querySelector("samp").textContent = [...numbers.slice(0, 3)].map(value => number(value, 2)).join("; ") + "; …";
}

function startLiveFigures() {
  let seen;  // what the model makes of the builder's scene
  const followers = [];
  const follow = (id, setUp) => followers.push(figure(id, setUp));

  const rebuild = figure("guess", ({ root, find, say }) => () => {
    seen = look(find("canvas"));
    root.dataset.logits = JSON.stringify([...seen.logits]);
    fillBars(root, ranked(seen.chances));
    say(verdict(seen.chances));
    followers.forEach(update => update());
  });

  let turn = 0;
  for (const button of document.querySelectorAll(".another")) {
    button.onclick = () => {
      const { landscapes } = data;
      const values = [++turn % 2 ? "left" : "right", ...landscapes[turn % landscapes.length]];
      CLUES.forEach((name, i) => builder.querySelector(`[name=${name}][value=${values[i]}]`).checked = true);
      rebuild();
    };
  }

  follow("diagram", ({ root, find }) => () => {
    copyScene(find(".picture canvas"));
    root.querySelectorAll("details").forEach((block, i) => {
      block.querySelectorAll(".step").forEach((item, step) => strip(item, seen.blocks[i].steps[step][0]));
    });
    strip(find(".tokens"), seen.blocks[0].steps[0][0]);
    strip(find(".features"), seen.features);
    strip(find(".logits"), seen.logits);
    fillBars(root, ranked(seen.chances));
  });

  follow("cover", ({ root, find, say }) => {
    const state = { patch: null };
    function draw() {
      const { chances } = look(find("canvas"), { hidden: covered });
      markPatch(find("svg"), state.patch);
      fillBars(root, ranked(chances));
      say(`Kaetud lappe: ${covered.size}. ${verdict(chances)}`);
    }
    patchPicker(find("svg"), state, draw, () => { covered.delete(state.patch) || covered.add(state.patch); draw(); });
    const bands = { sky: row => row < 2, middle: row => row >= 2 && row < 5, road: row => row >= 5, nothing: () => false };
    for (const button of root.querySelectorAll("[data-band]")) {
      button.onclick = () => {
        covered.clear();
        for (let i = 0; i < grid * grid; i++) if (bands[button.dataset.band](Math.floor(i / grid))) covered.add(i);
        draw();
      };
    }
    return draw;
  });

  follow("attention", ({ root, find, value, say }) => {
    const state = { patch: null };  // null is CLS
    function draw() {
      root.querySelectorAll(".stack").forEach((panel, head) => {
        const shares = seen.blocks[value("block") - 1].maps[head][(state.patch ?? -1) + 1].slice(1), most = Math.max(...shares);
        copyScene(panel.querySelector("canvas"));
        panel.querySelectorAll("rect").forEach((cell, i) => cell.setAttribute("opacity", .85 * (1 - Math.sqrt(shares[i] / most))));
        markPatch(panel.querySelector("svg"), state.patch);
        panel.nextElementSibling.textContent = `${head + 1}. pea: heledaim lapp saab ${percent(most)}`;
      });
      const where = `lapp reas ${Math.floor(state.patch / grid) + 1}, veerus ${state.patch % grid + 1}`;
      say(`Plokk ${value("block")}. Vaataja: ${state.patch === null ? "CLS" : where}.`);
    }
    root.querySelectorAll("svg").forEach(svg => patchPicker(svg, state, draw));
    find(".cls").onclick = () => { state.patch = null; draw(); };
    return draw;
  });

  follow("mirror", ({ root }) => () => {
    root.querySelectorAll(".twin > div").forEach((half, mirrored) => {
      const { chances } = look(half.querySelector("canvas"), { mirrored });
      half.querySelector(".result").textContent = verdict(chances);
    });
  });
}

Promise.all(Object.entries(data.scenes).map(([key, src]) => (pictures[key] = Object.assign(new Image(), { src })).decode()))
  .then(startLiveFigures);
