"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const { run, cfg, count } = data;
const side = run.shape.size / run.shape.patch, patchCount = side * side;
const sum = values => values.reduce((a, b) => a + b, 0);
const number = (value, digits) =>
  value.toLocaleString("et", { minimumFractionDigits: digits ?? 0, maximumFractionDigits: digits ?? 2 });
const percent = (share, digits = 0) => number(100 * share, digits) + "%";

// Runs `setUp` on a figure. The function that it returns redraws the figure whenever a control changes.
function figure(id, setUp) {
  const root = document.getElementById(id), find = selector => root.querySelector(selector);
  const draw = setUp({ root, find, value: name => +find("#" + name).value, say: text => find(".result").textContent = text });
  const update = () => {
    for (const input of root.querySelectorAll("[type=range]")) input.nextElementSibling.textContent = number(+input.value);
    draw();
  };
  root.addEventListener("input", update);
  update();
}

function fillBars(root, rows) {
  root.querySelectorAll(".bars li").forEach((item, i) => {
    const [name, share, kind] = rows[i];
    item.hidden = share === 0;
    item.firstElementChild.textContent = name;
    Object.assign(item.querySelector("i"), { className: kind ?? "", style: `width: ${100 * share}%` });
    item.lastElementChild.textContent = percent(share);
  });
}

// The figure's picture: first the drawn scene, then any photo that the reader chooses or drops.
function picture(root) {
  const box = root.querySelector(".picture"), canvas = box.querySelector("canvas"), state = { image: null, own: false };
  const status = root.querySelector("[role=status]");
  async function load(url, own) {
    const image = Object.assign(new Image(), { src: url });
    try {
      await image.decode();
    } catch {
      status.textContent = "Seda faili ei oska brauser pildina avada.";
      return;
    } finally {
      if (own) URL.revokeObjectURL(url);
    }
    Object.assign(state, { image, own });
    status.textContent = "";
    canvas.hidden = false;
    if (own) {
      box.querySelector("small").textContent = "sinu foto";
      box.ariaLabel = "Sinu foto";
    }
    root.dispatchEvent(new Event("input"));
  }
  const take = file => file && load(URL.createObjectURL(file), true);
  root.querySelector("[type=file]").onchange = event => take(event.target.files[0]);
  root.ondragover = event => event.preventDefault();
  root.ondrop = event => { event.preventDefault(); take(event.dataTransfer.files[0]); };
  load(getComputedStyle(box).backgroundImage.slice(5, -2), false);

  // Draws the picture with its shorter side scaled down to `size`, or its middle square, and returns the context.
  state.paint = (size, square) => {
    const { width, height } = state.image, short = Math.min(width, height), scale = square ? size / short : Math.min(1, size / short);
    const [w, h] = [Math.round(width * scale), Math.round(height * scale)];
    [canvas.width, canvas.height] = square ? [size, size] : [w, h];
    const pen = canvas.getContext("2d", { willReadFrequently: true });
    Object.assign(pen, { imageSmoothingQuality: "high", fillStyle: "#fff" }).fillRect(0, 0, w, h);
    pen.drawImage(state.image, (canvas.width - w) / 2, (canvas.height - h) / 2, w, h);
    return pen;
  };
  return state;
}

function blur({ data: pixels, width, height }, sigma) {
  const reach = Math.ceil(3 * sigma);
  const bell = Array.from({ length: 2 * reach + 1 }, (_, i) => Math.exp(-((i - reach) ** 2) / (2 * sigma ** 2))), total = sum(bell);
  for (const [step, length] of [[1, width], [width, height]]) {
    const source = pixels.slice();
    for (let p = 0; p < width * height; p++) {
      const at = Math.floor(p / step) % length;
      for (let channel = 0; channel < 3; channel++) {
        let value = 0;
        for (let d = -reach; d <= reach; d++) {
          value += bell[d + reach] * source[4 * (p + step * Math.max(-at, Math.min(length - 1 - at, d))) + channel];
        }
        pixels[4 * p + channel] = value / total;
      }
    }
  }
}

// As the package measures them: the mean grey level, and the mean square of numpy.gradient.
function measure({ data: pixels, width, height }) {
  const grey = Float32Array.from({ length: width * height }, (_, p) => .299 * pixels[4 * p] + .587 * pixels[4 * p + 1] + .114 * pixels[4 * p + 2]);
  const slope = (p, step, at, length) => {
    const back = +(at > 0), on = +(at < length - 1);
    return (grey[p + on * step] - grey[p - back * step]) / (back + on || 1);
  };
  const squares = grey.map((_, p) => slope(p, 1, p % width, width) ** 2 + slope(p, width, Math.floor(p / width), height) ** 2);
  return [sum(grey) / grey.length, sum(squares) / grey.length];
}

figure("guess", ({ root, find, say }) => () => {
  const key = find(":checked").value;
  find(".picture").className = "picture " + key;
  fillBars(root, run.scenes[key][0].top);
  say(run.scenes[key][0].verdict);
});

figure("cleaning", ({ root, find, value, say }) => {
  const shown = picture(root);
  return () => {
    if (!shown.image) return;
    const pen = shown.paint(run.shape.size), { width, height } = pen.canvas;
    pen.fillStyle = `rgba(${value("light") > 0 ? "255, 255, 255" : "0, 0, 0"}, ${Math.abs(value("light")) / 100})`;
    pen.fillRect(0, 0, width, height);
    const pixels = pen.getImageData(0, 0, width, height);
    if (value("blur")) blur(pixels, value("blur"));
    pen.putImageData(pixels, 0, 0);
    const [brightness, sharpness] = measure(pixels);
    find(".brightness").textContent = number(brightness, 0);
    find(".sharpness").textContent = number(sharpness, 0);
    const fault = Math.min(width, height) < cfg.min_side ? "liiga väike" : brightness < cfg.min_brightness ? "liiga tume"
      : brightness > cfg.max_brightness ? "liiga hele" : sharpness < cfg.min_sharpness ? "udune" : "";
    say(fault ? `Pilt jääb välja: ${fault}.` : "Pilt jääb alles.");
  };
});

figure("patches", ({ root, value, say }) => {
  const shown = picture(root), order = [...Array(patchCount).keys()].map(i => [Math.random(), i]).sort((a, b) => a[0] - b[0]);
  return () => {
    if (!shown.image) return;
    const kept = Math.round(patchCount * value("kept") / 100), pen = shown.paint(run.shape.size, true), size = run.shape.patch;
    for (const [, i] of order.slice(kept)) pen.clearRect(i % side * size, Math.floor(i / side) * size, size, size);
    say(`Mudel näeb ${kept} lappi.`);
  };
});

figure("attention", ({ find, value, say }) => {
  const grid = find("svg"), mark = find("path"), within = n => Math.max(0, Math.min(side - 1, Math.floor(n)));
  let chosen = null;  // [column, row], or null for CLS
  function draw() {
    const token = chosen ? 1 + chosen[0] + side * chosen[1] : 0;
    const digits = data.attention[value("block") - 1].slice(token * patchCount, (token + 1) * patchCount);
    grid.querySelectorAll("rect").forEach((cell, i) => cell.setAttribute("opacity", .82 * (1 - parseInt(digits[i], 16) / 15)));
    mark.setAttribute("visibility", chosen ? "visible" : "hidden");
    mark.setAttribute("transform", `translate(${chosen ?? 0})`);
    const place = (column, row) => `reas ${row + 1}, veerus ${column + 1}`, most = digits.indexOf("f");
    say(`Plokk ${value("block")}, vaatab ${chosen ? "lapp " + place(...chosen) : "CLS"}. ` +
      `Kõige rohkem tähelepanu saab lapp ${place(most % side, Math.floor(most / side))}.`);
  }
  grid.onpointermove = grid.onpointerdown = event => {
    const box = grid.getBoundingClientRect();
    chosen = [event.clientX - box.left, event.clientY - box.top].map(offset => within(side * offset / box.width));
    draw();
  };
  grid.onkeydown = event => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    chosen = (chosen ?? [side / 2, side / 2]).map((n, i) => within(n + move[i]));
    draw();
  };
  find("button").onclick = () => { chosen = null; draw(); };
  return draw;
});

figure("softmax", ({ root, find, value }) => () => {
  const powers = run.logits.map((_, i) => Math.exp(value("logit" + i) / value("temperature")));
  const chances = powers.map(power => power / sum(powers)), smoothing = value("smoothing");
  fillBars(root, run.logits.map(([name], i) => [name, chances[i]]));
  const loss = -sum(chances.map((chance, i) => (smoothing / chances.length + (i ? 0 : 1 - smoothing)) * Math.log(chance)));
  find(".loss").textContent = number(Math.abs(loss), 2);
});

figure("blocks", ({ root, value, say }) => () => {
  const opened = value("opened"), trained = count.head + (opened && opened * count.block + count.norm);
  root.querySelectorAll(".tower li").forEach((block, i) => block.classList.toggle("open", i >= run.shape.depth - opened));
  say(`Õpib ${number(trained)} parameetrit ehk ${percent(trained / (count.all + count.head), 2)} mudelist.`);
});

figure("mirror", ({ root, find, say }) => {
  const shown = picture(root);
  return () => {
    if (!shown.image) return;
    const mirrored = find("[type=checkbox]").checked;
    shown.paint(448).canvas.style.transform = mirrored ? "scaleX(-1)" : "";
    find(".bars").hidden = shown.own;
    fillBars(root, run.scenes.oak[+mirrored].top);
    if (shown.own) return say("Vaata autosid, märke ja kirju.");
    find(".picture").ariaLabel = `Joonistatud tee, millel autod sõidavad ${mirrored ? "paremal" : "vasakul"}`;
    say(`Autod sõidavad ${mirrored ? "paremal" : "vasakul"}. Mudel pakub:`);
  };
});

figure("confusion", ({ root, find, value, say }) => {
  function draw() {
    const row = value("country"), counts = run.confusion[row], total = sum(counts);
    find(".row").setAttribute("transform", `translate(0 ${10 * row})`);
    fillBars(root, counts.map((n, i) => [run.countries[i][0], n / total, i === row ? "right" : ""]).sort((a, b) => b[1] - a[1]));
    say(`${run.countries[row][0]}: ${total} testfotot. Mudel pakkus:`);
  }
  find("svg").onclick = event => {
    const box = find(".frame").getBoundingClientRect(), size = run.countries.length;
    find("select").value = Math.max(0, Math.min(size - 1, Math.floor(size * (event.clientY - box.top) / box.height)));
    draw();
  };
  return draw;
});

figure("threshold", ({ root, value, say }) => () => {
  const given = run.answers.filter(([chance]) => chance >= value("cut") / 100), right = sum(given.map(answer => answer[1]));
  const parts = [right, given.length - right, run.answers.length - given.length];
  root.querySelectorAll(".shares i").forEach((part, i) => part.style.flexGrow = parts[i]);
  say(given.length
    ? `Vastuse saab ${percent(given.length / run.answers.length)} fotodest. Vastustest on valed ${percent(1 - right / given.length, 1)}.`
    : "Mudel ei vasta ühelegi fotole.");
});

document.documentElement.classList.add("js");
