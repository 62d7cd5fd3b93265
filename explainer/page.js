"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const { run, cfg, count, small } = data;
const side = run.shape.size / run.shape.patch, patchCount = side * side;
const sum = values => values.reduce((a, b) => a + b, 0);
const number = (value, digits) =>
  value.toLocaleString("et", { minimumFractionDigits: digits ?? 0, maximumFractionDigits: digits ?? 2 });
function softmax(scores) {
  const top = Math.max(...scores), powers = scores.map(score => Math.exp(score - top)), total = sum(powers);
  return powers.map(power => power / total);
}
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
  return update;
}

function fillBars(root, rows) {
  root.querySelectorAll(".bars li").forEach((item, i) => {
    const [name, share, kind] = rows[i];
    item.hidden = share === 0 && kind !== undefined;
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

  // Draws the picture with its shorter side scaled down to `size`, and returns the context.
  state.paint = size => {
    const { width, height } = state.image, scale = Math.min(1, size / Math.min(width, height));
    const [w, h] = [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
    const pen = canvas.getContext("2d", { willReadFrequently: true });
    Object.assign(pen, { imageSmoothingQuality: "high", fillStyle: "#fff" }).fillRect(0, 0, w, h);
    pen.drawImage(state.image, 0, 0, w, h);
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

// As countrysense/model/views.py cuts a photo: the corner of each square, and their side.
function squaresOf(width, height) {
  const short = Math.min(width, height), spare = Math.max(width, height) - short;
  const many = spare >= .2 * short ? Math.ceil(1 + spare / short) : 1;
  const starts = Array.from({ length: many }, (_, i) => spare * (many > 1 ? i / (many - 1) : .5));
  return [starts.map(start => width > height ? [start, 0] : [0, start]), short];
}

figure("patches", ({ root, find, say }) => {
  const shown = picture(root);
  return () => {
    if (!shown.image) return;
    const { canvas } = shown.paint(2 * run.shape.size), [corners, short] = squaresOf(canvas.width, canvas.height);
    find(".squares").replaceChildren(...corners.slice(0, 8).map(corner => {
      const square = Object.assign(document.createElement("canvas"), { width: short, height: short });
      square.getContext("2d").drawImage(canvas, ...corner, short, short, 0, 0, short, short);
      const frame = Object.assign(document.createElement("div"), { className: "gridded" });
      frame.append(square);
      return frame;
    }));
    say(`Ruute on ${corners.length} ja igas on ${patchCount} lappi.`);
  };
});

figure("byhand", ({ root, find, value }) => {
  const svg = find("svg"), rows = [...root.querySelectorAll("tbody tr")], keys = rows.map(row => JSON.parse(row.dataset.key));
  const handle = find(".handle");
  handle.addEventListener("touchstart", event => event.preventDefault());  // only the handle keeps the page from scrolling
  handle.onpointerdown = event => handle.setPointerCapture(event.pointerId);
  handle.onpointermove = event => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    [find("#qx").value, find("#qy").value] = [point.x, -point.y];
    root.dispatchEvent(new Event("input"));
  };
  return () => {
    const [x, y] = [value("qx"), value("qy")], matches = keys.map(key => x * key[0] + y * key[1]);
    const shares = softmax(matches.map(match => match / Math.SQRT2));
    handle.setAttribute("transform", `translate(${x} ${-y})`);
    find(".query").setAttribute("d", `M0 0L${x} ${-y}`);
    rows.forEach((row, i) => {
      [number(matches[i], 1), number(matches[i] / Math.SQRT2, 1), percent(shares[i])].forEach((text, j) => row.cells[2 + j].textContent = text);
    });
    find(".mixed").textContent = [0, 1].map(j => number(sum(rows.map((row, i) => shares[i] * JSON.parse(row.dataset.value)[j])), 2)).join("; ");
  };
});

figure("softmax", ({ root, find, value }) => {
  const names = [...root.querySelectorAll("[for^=logit]")].map(label => label.textContent);
  return () => {
    const chances = softmax(names.map((_, i) => value("logit" + i) / value("temperature"))), smoothing = value("smoothing");
    fillBars(root, names.map((name, i) => [name, chances[i]]));
    const loss = -sum(chances.map((chance, i) => (smoothing / chances.length + (i ? 0 : 1 - smoothing)) * Math.log(chance)));
    find(".loss").textContent = number(Math.abs(loss), 2);
  };
});

figure("blocks", ({ root, value, say }) => () => {
  const opened = value("opened"), trained = count.head + (opened && opened * count.block + count.norm);
  root.querySelectorAll(".tower li").forEach((block, i) => block.classList.toggle("open", i >= run.shape.depth - opened));
  say(`Õpib ${number(trained)} parameetrit ehk ${percent(trained / (count.all + count.head), 2)} mudelist.`);
});

figure("confusion", ({ root, find, value, say }) => {
  function draw() {
    const row = value("country"), counts = run.confusion[row], total = sum(counts);
    find(".row").setAttribute("transform", `translate(0 ${10 * row})`);
    const most = counts.map((n, i) => [run.countries[i][0], n / total, i === row ? "right" : ""]).sort((a, b) => b[1] - a[1]);
    fillBars(root, [...most.slice(0, 5), ["muud riigid", sum(most.slice(5).map(entry => entry[1])), ""]]);
    say(`${run.countries[row][0]}: ${total} testfotot. Mudel pakkus:`);
  }
  find("svg").onclick = event => {
    const box = find(".frame").getBoundingClientRect(), size = run.countries.length;
    find("select").value = Math.max(0, Math.min(size - 1, Math.floor(size * (event.clientY - box.top) / box.height)));
    draw();
  };
  return draw;
});

figure("threshold", ({ root, find, value, say }) => () => {
  // The slider starts at the model's own threshold, which lies between two of its steps.
  const cut = value("cut") === +find("#cut").defaultValue ? run.metrics.threshold ?? 0 : value("cut") / 100;
  const given = run.answers.filter(([chance]) => chance >= cut), right = sum(given.map(answer => answer[1]));
  const parts = [right, given.length - right, run.answers.length - given.length];
  root.querySelectorAll(".shares i").forEach((part, i) => part.style.flexGrow = parts[i]);
  say(given.length
    ? `Vastuse saab ${percent(given.length / run.answers.length)} fotodest. Vastuste seas on valesid ${percent(1 - right / given.length, 1)}.`
    : "Mudel ei anna ühegi foto kohta vastust.");
});

document.documentElement.classList.add("js");
