// Each series is one path, however many layers there are.

const DEPTH = { width: 1080, left: 48, top: 10, bottom: 170, barTop: 192, barBottom: 252 };

function gridLine(y, label) {
  return [
    svg("line", { class: "grid", x1: DEPTH.left, x2: DEPTH.width, y1: y, y2: y }),
    svg("text", { x: DEPTH.left - 6, y: y + 4, "text-anchor": "end" }, label),
  ];
}

// Nearly exact layers would squeeze the rest, so the axis ends 60 dB above the worst.
function decibelAxis(values) {
  const low = 10 * Math.floor(values.reduce((a, b) => Math.min(a, b), 100) / 10);
  const high = Math.min(10 * Math.ceil(values.reduce((a, b) => Math.max(a, b), low + 1) / 10), low + 60);
  const y = (db) =>
    DEPTH.bottom - ((Math.min(db, high) - low) / (high - low)) * (DEPTH.bottom - DEPTH.top);
  const lines = [];
  for (let db = low; db <= high; db += 10) lines.push(gridLine(y(db), `${db} dB`));
  return { y, lines };
}

// A chart with a line of text that describes the item nearest to the pointer.
function pointedChart({ items, x, describe, choose, bottom, label, hint }, ...shapes) {
  const cursor = svg("line", { class: "cursor", y1: DEPTH.top, y2: bottom, x1: -9, x2: -9 });
  const readout = html("p", { class: "note readout" }, hint);
  const under = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const at = ((event.clientX - box.left) / box.width) * DEPTH.width;
    return items.reduce((a, b) => (Math.abs(x(b) - at) < Math.abs(x(a) - at) ? b : a));
  };
  const pointermove = (event) => {
    const item = under(event);
    fill(cursor, { x1: x(item), x2: x(item) }, []);
    readout.textContent = visible(describe(item));
  };
  const chart = svg("svg",
    { viewBox: `0 0 ${DEPTH.width} ${bottom + 20}`, role: "img", "aria-label": label,
      pointermove, click: choose && ((event) => choose(under(event))) },
    shapes, cursor);
  return [chart, readout];
}

function depthChart(layers, describe, choose) {
  const pitch = (DEPTH.width - DEPTH.left) / layers.length;
  const x = (layer) => DEPTH.left + (layer.index + 0.5) * pitch;
  const having = (key) => layers.filter((layer) => layer[key] != null);
  const axis = decibelAxis(["sqnr_db", "own_db"].flatMap((key) => having(key).map((l) => l[key])));
  const points = (key) => having(key).map((layer) => `${x(layer)},${axis.y(layer[key])}`);
  const most = highest(layers, (layer) => layer.blame, 1)[0]?.blame;
  const bottom = most ? DEPTH.barBottom : DEPTH.bottom;
  const width = (widest) => Math.max(2, Math.min(widest, 0.7 * pitch));
  const column = (layer) =>
    `M${x(layer)},${bottom}v${((DEPTH.barTop - bottom) * layer.blame) / most}`;
  const every = Math.ceil(layers.length / 16);

  return pointedChart(
    { items: layers, x, describe, choose, bottom, label: "Error by depth",
      hint: "Point at a layer, or click to open it." },
    axis.lines,
    most && [
      gridLine(bottom, "0%"), gridLine(DEPTH.barTop, percent(most, most < 0.1 ? 1 : 0)),
      svg("path", { class: "blame", "stroke-width": width(22), d: having("blame").map(column).join("") }),
    ],
    layers.filter((layer) => layer.index % every === 0).map((layer) =>
      svg("text", { x: x(layer), y: bottom + 15, "text-anchor": "middle" }, `${layer.index + 1}`)),
    svg("path", { class: "total", d: points("sqnr_db").map((p, i) => `${i ? "L" : "M"}${p}h0`).join("") }),
    svg("path", { class: "own", "stroke-width": width(7), d: points("own_db").map((p) => `M${p}h0`).join("") }));
}

const clippedShare = (spread) => spread.clipped / spread.count;

// The heights are logarithmic, or the tails that get clipped would not show.
function histogram(spread, margin, title, side) {
  const STEP = 4, HEIGHT = 64;
  const bins = spread.bins;
  const tallest = Math.log1p(Math.max(...bins));
  const start = margin * STEP, end = (bins.length - margin) * STEP;
  const bars = (inside) => bins.map((count, i) =>
    (i * STEP >= start && i * STEP < end) === inside
      ? `M${i * STEP},${HEIGHT}v${(-HEIGHT * Math.log1p(count)) / tallest}h${STEP - 0.6}V${HEIGHT}z`
      : "").join("");
  const label = (at, value) =>
    svg("text", { x: at, y: HEIGHT + 13, "text-anchor": "middle" }, brief(value));

  return html("figure", {},
    html("figcaption", {}, title,
      `${side}: ${percent(clippedShare(spread), 2)} clipped, ${brief(spread.min)} to ${brief(spread.max)}`),
    svg("svg", { viewBox: `0 0 ${bins.length * STEP} ${HEIGHT + 16}`, role: "img", "aria-label": "Histogram" },
      svg("rect", { class: "range", x: start, width: end - start, height: HEIGHT }),
      svg("path", { class: "kept", d: bars(true) }),
      svg("path", { class: "lost", d: bars(false) }),
      label(start, spread.low), label(end, spread.high)));
}
