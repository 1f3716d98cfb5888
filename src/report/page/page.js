// The page's sections, from the JSON report and the study that html.c puts beside it.

const [report, study] = ["report", "study"].map((id) =>
  JSON.parse(document.getElementById(id).textContent));

const layers = report.layers.map((layer, index) =>
  ({ ...layer, ...study.layers[index], ...study.layer_studies[index], index }));
const studied = study.layer_studies.length > 0;
const blamed = highest(layers, (layer) => layer.blame, 8);
const checked = report.check.samples > 0;
const blameText = (layer) => (layer.estimated ? "≈ " : "") + percent(layer.blame);

// `order` gives a number that is lowest for the layer to list first.
const measured = (title, key, show, sign) => ({
  title, number: true, show: (layer) => show(layer[key]),
  order: (layer) => (layer[key] == null ? Number.MAX_VALUE : sign * layer[key]),
});
for (const layer of layers) layer.clipped = layer.output_spread && clippedShare(layer.output_spread);
const COLUMN = {
  index: measured("#", "index", (index) => `${index + 1}`, 1),
  name: { title: "Layer", show: (layer) => named(layer.name) },
  op: { title: "Operator", show: (layer) => layer.op },
  weights: { title: "Weights", show: (layer) => layer.weights ?? "–" },
  types: { title: "In → out", show: (layer) => `${layer.input} → ${layer.output}` },
  blame: { ...measured("Blame", "blame", percent, -1), show: blameText },
  alone: measured("Outputs, alone", "alone_db", decibels, 1),
  own: measured("Own", "own_db", decibels, 1),
  total: measured("Accumulated", "sqnr_db", decibels, 1),
  drop: measured("Drop", "drop_db", decibels, -1),
  rounding: measured("Of weights", "weight_sqnr_db", decibels, 1),
  clipped: measured("Clipped", "clipped", (share) => percent(share, 2), -1),
  bytes: measured("Size", "bytes", (count) => (count ? bytes(count) : "–"), -1),
};
const barColumn = (key, most) => ({ title: "", show: (layer) => bar(layer[key] / most) });

function headline() {
  const missed = report.requirements.filter((requirement) => !requirement.met).length;
  if (!report.passed)
    return ["bad", `Do not ship: it misses ${missed} of ${counted(report.requirements.length, "requirement")}`];
  if (report.dry_run) return ["unsure", "Nothing was written or measured"];
  if (!checked) return ["unsure", "No samples were run, so its accuracy is unknown"];
  if (study.doubtful) return ["bad", "Read the warnings before you ship it"];
  if (!report.requirements.length) return ["unsure", "Nothing was required, so judge it by the figures"];
  if (report.requirements.some((requirement) => !requirement.decided))
    return ["unsure", "It meets every requirement, on too few samples to be sure"];
  return ["good", "Ready to ship: it meets every requirement"];
}

function tiles() {
  const tile = (title, value, detail) =>
    html("div", {}, html("dt", {}, title), html("dd", {}, value, html("small", {}, detail)));
  // A stream's states have no part in the task.
  const lowest = (key) => report.outputs.filter((output) => output[key] != null && output.task_sqnr_db != null)
    .sort((a, b) => a[key] - b[key])[0];
  const { accuracy, tokens, size } = report;
  const noisiest = lowest("sqnr_db");
  const share = (title, figure) => lowest(figure) && tile(title, percent(lowest(figure)[figure]),
    lowest(figure)[`${figure}_interval`]?.map((end) => percent(end)).join(" to "));
  const saturating = layers.filter((layer) => layer.saturates).length;

  return html("dl", {},
    noisiest && tile("Signal to noise", decibels(noisiest.sqnr_db),
      `on ${counted(report.check.samples, `${report.check.data} sample`)}`),
    share("Agreement", "agreement"), share("Decisions kept", "decisions_kept"),
    share("Detections kept", "detections_kept"), share("Box IoU", "box_iou"), share("Mask IoU", "iou"),
    accuracy && tile(report.map ? "mAP" : "Accuracy", percent(accuracy.quantized), `float: ${percent(accuracy.float)}`),
    report.metric && tile("Your metric", brief(report.metric.quantized, 4),
      `float: ${brief(report.metric.float, 4)}; ${report.metric.better} is better`),
    tokens && tile("Perplexity", brief(tokens.perplexity.quantized, 4),
      `float: ${brief(tokens.perplexity.float, 4)}, KL ${brief(tokens.kl_divergence)}`),
    size.quantized_bytes && tile("Size", bytes(size.quantized_bytes),
      `float: ${bytes(size.float_bytes)}; ${fixed(size.bits_per_weight, 1, " bits a weight")}`),
    studied && tile("x86 without VNNI",
      saturating ? toned("bad", "Saturates") : "Safe",
      saturating ? `in ${counted(saturating, "layer")}` : "no layer saturates"));
}

function verdict() {
  const [tone, text] = headline();
  const outcome = (r) => (!r.met ? toned("bad", "missed") : toned(r.decided ? "good" : "unsure", "met"));
  const figure = (value) => brief(value, value < 1e5 ? 5 : 15);

  return html("header", { class: tone },
    html("h1", {}, html("span", {}, study.verdict), text),
    note(`${report.model} → ${report.output}, for ${report.target}`),
    tiles(),
    report.requirements.length && table([
      { title: "Requirement", show: (r) => r.key },
      { title: "Output", show: (r) => r.output && named(r.output) },
      { title: "Required", number: true, show: (r) => figure(r.required) },
      { title: "Measured", number: true, show: (r) => figure(r.measured) },
      { title: "", show: (r) => [outcome(r), !r.decided && ", within chance"] },
    ], report.requirements),
    report.next_step && note(`Next: ${report.next_step}.`),
    report.warnings.length && [
      html("h3", {}, "Warnings"),
      html("ul", {}, report.warnings.map((warning) => html("li", {}, warning))),
    ]);
}

function pictures() {
  const masks = study.pictures[0]?.mask;
  const change = (event) => element.classList.toggle("bare", !event.target.checked);
  const element = study.pictures.length && section("pictures", "Images that lose most",
    note(masks
      ? [key("both", "In both masks"), key("gone", "Lost"),
         key("new", "New"), key("changed", "Another class")]
      : [key("both", "Float"), key("moved", "Quantized, dashed"), key("gone", "Lost"), key("new", "New")],
      html("label", {}, html("input", { type: "checkbox", checked: "", change }), " Draw them")),
    html("div", { class: "pictures" }, study.pictures.map(pictureFigure)),
    note("Each image is as the model gets it. The page holds these images; report.pictures: 0 leaves them out."));
  return element;
}

function scores() {
  return study.score_grids.length && section("scores", "Score against score",
    note(key("kept", "On one side of the threshold"), key("gone", "Lost"), key("new", "New"),
      "An exact model stays on the diagonal. A larger dot holds more scores.",
      study.score_grids.some((grid) => grid.of_detections) &&
        " A detection that one model lacks has the score 0 there."),
    html("div", { class: "scores" }, study.score_grids.map(scoreFigure)));
}

function stream() {
  return study.traces.length && section("stream", "Error over time",
    note(key("total", "Mean SQNR of the steps"), key("lowest", "Lowest"), key("gone", "Wrong decisions"),
      "The quantized model runs on its own state, and a dashed line starts a new stream."),
    study.traces.map(traceFigure));
}

// Without a measured blame: the best hint that the report has.
function suspects() {
  const column = checked ? COLUMN.drop : COLUMN.rounding;
  const worst = layers.filter((layer) => layer[checked ? "drop_db" : "weight_sqnr_db"] != null)
    .sort((a, b) => column.order(a) - column.order(b)).slice(0, 8);
  const why = !checked ? "Measuring the blame takes samples: set check.data."
    : !studied ? "The blame is measured only where the job sets report.html."
    : study.blame_samples ? "No layer by itself changes the outputs."
    : "No quantized layer could be run by itself: that takes tensors named as in the float model.";

  return [note(why), worst.length && [
    note(checked ? "The signal-to-noise ratio drops most at these, which is only a hint."
      : "These layers' weights were rounded worst."),
    table([COLUMN.index, COLUMN.name, COLUMN.op, COLUMN.weights, column], worst),
  ]];
}

function blame() {
  const { index, name, op, own, alone } = COLUMN;
  return section("blame", "Which layers are to blame", !blamed.length ? suspects() : [
    note(`Each layer was quantized alone in the float model, on ${counted(study.blame_samples, "sample")}. `,
      "Its blame is its share of the noise that this gave the outputs.",
      layers.some((layer) => layer.estimated) && " ≈ marks a share of what a group of layers gave."),
    table([index, name, op, own, alone, COLUMN.blame, barColumn("blame", blamed[0].blame)], blamed),
  ]);
}

function rules() {
  const block = (id, text, lines) => {
    const code = html("pre", { id });
    code.textContent = `rules:\n${lines}`;
    const click = () => {
      getSelection().selectAllChildren(code);
      navigator.clipboard?.writeText(code.textContent);
    };
    return [note(text), code, html("button", { click }, "Copy")];
  };
  if (!study.searched_rules && !study.suggested_rules) return null;
  return section("rules", "Rules to paste",
    study.searched_rules && block("searched",
      "The choice of precision. With a named type, int8 unless the job has one, they give the same file.",
      study.searched_rules),
    study.suggested_rules && block("suggested",
      "These give the layers most to blame one step more precision, at a cost in size or speed. " +
      "Put them after any other rules, and run the job again.", study.suggested_rules));
}

function mixes() {
  const measured = report.mixes.filter((mix) => mix.sqnr_db != null);
  const any = (which) => measured.some(which);

  return measured.length > 1 && section("mixes", "Accuracy against size",
    note(key("total", "Chosen"), any((mix) => !mix.chosen && !mix.predicted) && key("blame", "Tried"),
      any((mix) => mix.predicted) && key("own", "Predicted for other sizes"),
      "The lowest SQNR of any output."),
    mixChart(measured));
}

function depth(open) {
  const describe = (layer) =>
    `${layer.index + 1}. ${layer.op}: own ${decibels(layer.own_db)}, accumulated ` +
    `${decibels(layer.sqnr_db)}, blame ${blameText(layer)}. ${layer.name}`;

  return layers.some((layer) => (layer.sqnr_db ?? layer.own_db) != null) &&
    section("depth", "Error by depth",
      note(key("total", "Accumulated, with all layers before"),
        blamed.length && [key("own", "The layer's own, without clipping"), key("blame", "Blame")],
        "More dB is less error."),
      depthChart(layers, describe, open));
}

const histogramsOf = (layer, title) => ["input", "output"].map((side) =>
  layer[`${side}_spread`] && histogram(layer[`${side}_spread`], study.margin, title?.(), side));

function ranges() {
  const ranged = (layer) => layer.input_spread || layer.output_spread;
  const shown = new Set([...blamed.filter(ranged).slice(0, 4), ...highest(layers, (l) => l.clipped, 2)]);

  return shown.size && section("ranges", "Ranges",
    note("Float values around the layers most to blame and most clipped, on a logarithmic scale. ",
      "The band is the chosen range, and red is clipped. Clipping is often meant, as before a Relu."),
    html("div", { class: "histograms" }, [...shown].map((layer) =>
      histogramsOf(layer, () => named(`${layer.index + 1}. ${layer.name}`)))));
}

function sizes() {
  const largest = highest(layers, (layer) => layer.bytes, 8);
  const share = { title: "Of the file", number: true,
    show: (layer) => percent(layer.bytes / report.size.quantized_bytes) };
  const { index, name, weights } = COLUMN;

  return largest.length && section("sizes", "Size by layer",
    note("The largest weights, with their scales. Shared ones count for each layer."),
    table([index, name, weights, COLUMN.bytes, share, barColumn("bytes", largest[0].bytes)], largest));
}

function samples() {
  return study.samples.length && section("samples", "Samples that changed most",
    note(`Of the ${report.check.data} data, with rows counted from 0. `,
      `The median sample has ${decibels(study.median_sample_db)}.`),
    html("dl", {}, study.samples.map((sample) => html("div", {},
      html("dt", {}, named(sample.name)), html("dd", {}, decibels(sample.sqnr_db))))));
}

function leftFloat() {
  const byReason = new Map();
  for (const layer of layers.filter((each) => each.reason))
    byReason.get(layer.reason)?.push(layer) ?? byReason.set(layer.reason, [layer]);

  return section("float", "What stayed float or will not fuse",
    !byReason.size && note("Nothing that the settings ask to quantize."),
    [...byReason].map(([reason, group]) => html("details", {},
      html("summary", {}, html("b", {}, counted(group.length, "layer")), `: ${reason}`),
      note(group.map((layer) => `${layer.name} (${layer.op})`).join(", ")))));
}

function outputs() {
  return report.outputs.length > 1 && section("outputs", "Outputs", table([
    { title: "Output", show: (output) => named(output.name) },
    { title: "Kind", show: (output) => output.kind },
    measured("Signal to noise", "sqnr_db", decibels),
    measured("Largest error", "max_abs_error", brief),
    measured("Agreement", "agreement", percent),
  ], report.outputs));
}

function layerDetails(layer, span) {
  return html("tr", {}, html("td", { colspan: span },
    html("p", {}, layer.name),
    note(layer.weight_sqnr_db != null && `Its weights are rounded to ${decibels(layer.weight_sqnr_db)}. `,
      layer.saturates && "It saturates on x86 without VNNI. ",
      layer.reason && `It stayed float: ${layer.reason}.`),
    html("div", { class: "histograms" }, histogramsOf(layer))));
}

// Only a page of rows exists at a time, which keeps thousands of layers quick.
function layerList() {
  const PAGE = 50;
  const columns = ["index", "name", "op", "weights", "types", "own", "total", "blame", "clipped", "bytes"]
    .map((key) => COLUMN[key]);
  const view = { sorted: COLUMN.index, first: 0, opened: null };
  const change = (changes) => () => draw(Object.assign(view, changes));
  const filter = html("input", { type: "search", placeholder: "Filter by name, operator or type",
    "aria-label": "Filter", size: 32, input: change({ first: 0 }) });
  const body = html("div", { class: "scrolls" }), pager = html("p", { class: "note" });

  const heading = (column) => html("th",
    { class: alignment(column), "aria-sort": column === view.sorted ? "other" : null },
    column.order ? html("button", { click: change({ sorted: column, first: 0 }) }, column.title)
      : column.title);
  const row = (layer) => [
    html("tr", { class: "opens", click: change({ opened: layer === view.opened ? null : layer }) },
      cells(columns, layer)),
    layer === view.opened && layerDetails(layer, columns.length),
  ];
  const turn = (text, first, count) =>
    first >= 0 && first < count && [" ", html("button", { click: change({ first }) }, text)];

  function draw({ sorted, first }) {
    const wanted = filter.value.toLowerCase();
    const found = layers
      .filter((l) => [l.name, l.op, l.weights, l.input, l.output].join(" ").toLowerCase().includes(wanted))
      .sort((a, b) => sorted.order(a) - sorted.order(b));
    const page = found.slice(first, first + PAGE);

    body.replaceChildren(html("table", {},
      html("thead", {}, html("tr", {}, columns.map(heading))), html("tbody", {}, page.map(row))));
    pager.replaceChildren(html("span", {},
      `${page.length && first + 1} to ${first + page.length} of ${counted(found.length, "layer")}`,
      turn("Previous", first - PAGE, found.length), turn("Next", first + PAGE, found.length)));
  }

  function open(layer) {
    filter.value = "";
    change({ sorted: COLUMN.index, first: layer.index - (layer.index % PAGE), opened: layer })();
    body.querySelector("td[colspan]").scrollIntoView({ block: "center" });
  }

  draw(view);
  const element = section("layers", "All layers",
    note("Click a figure's heading to sort, or a row for its histograms."), filter, body, pager);
  return { element, open };
}

const list = layerList();
document.title = visible(`${study.verdict}: ${report.output}`);
document.querySelector("main").replaceWith(html("main", {},
  verdict(), pictures(), stream(), mixes(), blame(), depth(list.open), rules(), scores(), ranges(), sizes(),
  samples(), leftFloat(), outputs(), list.element));
