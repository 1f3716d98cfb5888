// What the quantized model loses: in the worst images, score by score, and along a stream.

// In the order of ptq_pixel_outcome.
const PIXEL_CLASSES = [null, "both", "changed", "new", "gone"];

function maskPaths({ mask, mask_width: columns, width, height }) {
  const rows = mask.length / columns;
  const runs = PIXEL_CLASSES.map(() => []);
  for (let y = 0; y < rows; y++)
    for (const run of mask.slice(y * columns, (y + 1) * columns).matchAll(/(.)\1*/g))
      runs[run[1]].push(`M${run.index},${y}h${run[0].length}v1H${run.index}z`);
  return svg("g", { class: "mask", transform: `scale(${width / columns} ${height / rows})` },
    PIXEL_CLASSES.map((name, i) => name && svg("path", { class: name, d: runs[i].join("") })));
}

function boxShapes({ boxes, width }) {
  const kind = (box) =>
    box.has_partner ? (box.is_float ? "both" : "moved") : box.is_float ? "gone" : "new";
  const size = width / 28;
  const layers = ["both", "moved", "new", "gone"]; // from the bottom up
  return layers.flatMap((layer) => boxes.filter((box) => kind(box) === layer)).map((box) => svg("g", { class: `box ${kind(box)}` },
    svg("title", {}, `${box.is_float ? "Float" : "Quantized"}: class ${box.class}, ${percent(box.score)}`),
    svg("rect", { x: box.left, y: box.top, width: box.right - box.left, height: box.bottom - box.top }),
    !box.has_partner && svg("text",
      { x: Math.max(box.left, 0), y: Math.max(box.top - size / 4, size), style: `font-size: ${size}px` },
      percent(box.score, 0))));
}

function pictureFigure(picture) {
  const { name, width, height, mask, found, lost, iou } = picture;
  const number = (count) => count.toLocaleString("en");
  return html("figure", {},
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": visible(name) },
      svg("image", { href: `data:image/jpeg;base64,${picture.jpeg}`, width, height, preserveAspectRatio: "none" }),
      svg("g", { class: "overlay" }, mask ? maskPaths(picture) : boxShapes(picture))),
    html("figcaption", {}, named(name),
      `${number(lost)} of ${counted(found, mask ? "pixel" : "clear detection")} lost, ` +
      `${number(picture.new)} new`, iou != null && `; IoU ${iou.toFixed(2)}`));
}

function scoreFigure({ output, threshold, of_detections: ofDetections, counts }) {
  const SIDE = 200, LEFT = 40, TOP = 8;
  const bins = Math.sqrt(counts.length), filled = counts.filter(Boolean);
  const fewest = Math.min(...filled), range = Math.log(Math.max(...filled) / fewest) || 1;
  const x = (chance) => LEFT + chance * SIDE, y = (chance) => TOP + (1 - chance) * SIDE;
  const dot = (count, index) => {
    const want = (Math.floor(index / bins) + 0.5) / bins, got = ((index % bins) + 0.5) / bins;
    const kind = want > threshold === got > threshold ? "kept" : want > threshold ? "gone" : "new";
    const weight = Math.log(count / fewest) / range;
    const fade = ((1 - weight) * filled.length) / counts.length; // where nearly every bin has a dot
    return count && svg("circle",
      { class: kind, cx: x(want), cy: y(got), r: 1.3 + 1.6 * weight - fade, opacity: 1 - 0.8 * fade },
      svg("title", {}, `${count.toLocaleString("en")} near ${percent(want, 0)} → ${percent(got, 0)}`));
  };
  const label = (at, text, anchor = "middle") => svg("text", { ...at, "text-anchor": anchor }, text);

  return html("figure", {},
    html("figcaption", {}, named(output),
      counted(counts.reduce((a, b) => a + b), ofDetections ? "detection" : "score")),
    svg("svg", { viewBox: `0 0 ${LEFT + SIDE + 16} ${TOP + SIDE + 32}`, role: "img", "aria-label": "Score against score" },
      svg("path", { class: "grid", fill: "none", d: `M${x(0)},${y(0)}H${x(1)}V${y(1)}H${x(0)}zL${x(1)},${y(1)}` }),
      svg("path", { class: "threshold", d: `M${x(threshold)},${y(0)}V${y(1)}M${x(0)},${y(threshold)}H${x(1)}` }),
      [0, threshold, 1].map((at) => [
        label({ x: x(at), y: y(0) + 14 }, brief(at)), label({ x: LEFT - 6, y: y(at) + 4 }, brief(at), "end"),
      ]),
      label({ x: x(0.5), y: y(0) + 28 }, "Float"),
      label({ transform: `translate(10 ${y(0.5)}) rotate(-90)` }, "Quantized"),
      counts.map(dot)));
}

function traceFigure({ output, points }) {
  const first = points[0].step, last = points.at(-1).step;
  const x = (point) => DEPTH.left + 4 + ((point.step - first) / (last - first)) * (DEPTH.width - DEPTH.left - 24);
  const axis = decibelAxis(points.flatMap((point) => [point.mean_db, point.lowest_db]));
  const line = (key) => points.map((point, i) => `${i ? "L" : "M"}${x(point)},${axis.y(point[key])}`).join("");
  const marks = (key, from) =>
    points.filter((point) => point[key]).map((point) => `M${x(point)},${from}V${DEPTH.bottom + 5}`).join("");
  const every = Math.ceil(points.length / 12);
  const describe = (point) => `From step ${point.step}: ${decibels(point.mean_db)}. ` +
    `Lowest: ${decibels(point.lowest_db)} at ${point.worst}`;

  return html("figure", {},
    html("figcaption", {}, named(output)),
    pointedChart({ items: points, x, describe, bottom: DEPTH.bottom, label: "Error over time", hint: "Point at a step." },
      axis.lines,
      points.filter((_, i) => i % every === 0).map((point) =>
        svg("text", { x: x(point), y: DEPTH.bottom + 17, "text-anchor": "middle" }, `${point.step}`)),
      svg("path", { class: "threshold", d: marks("restarts", DEPTH.top) }),
      svg("path", { class: "wrong", d: marks("wrong_decisions", DEPTH.bottom - 5) }),
      svg("path", { class: "lowest", d: line("lowest_db") }),
      svg("path", { class: "total", d: line("mean_db") })));
}
