// Accuracy against size, for the mixes of precisions that a job considered.

function mixChart(mixes) {
  const sizes = mixes.map((mix) => mix.bytes);
  const spare = 0.05 * (Math.max(...sizes) - Math.min(...sizes)) + 0.005 * Math.max(...sizes);
  const least = Math.min(...sizes) - spare, most = Math.max(...sizes) + spare;
  const at = (size) => DEPTH.left + ((size - least) / (most - least)) * (DEPTH.width - DEPTH.left);
  const axis = decibelAxis(mixes.map((mix) => mix.sqnr_db));
  const dots = (kind, width, which) =>
    svg("path", { class: kind, "stroke-width": width, "stroke-linecap": "round",
      d: mixes.filter(which).map((mix) => `M${at(mix.bytes)},${axis.y(mix.sqnr_db)}h0`).join("") });
  const describe = (mix) =>
    `${bytes(mix.bytes)}: ${decibels(mix.sqnr_db)}` +
    (mix.decisions_kept == null ? "" : `, ${percent(mix.decisions_kept)} of the decisions kept`) +
    (mix.chosen ? ", chosen" : mix.predicted ? ", predicted" : "");

  return pointedChart(
    { items: mixes, x: (mix) => at(mix.bytes), describe, bottom: DEPTH.bottom,
      label: "Accuracy against size", hint: "Point at a mix." },
    axis.lines,
    [0.1, 0.3, 0.5, 0.7, 0.9].map((share) => least + share * (most - least)).map((size) =>
      svg("text", { x: at(size), y: DEPTH.bottom + 15, "text-anchor": "middle" }, bytes(size))),
    dots("own", 7, (mix) => mix.predicted),
    dots("blame", 9, (mix) => !mix.predicted && !mix.chosen),
    dots("total", 13, (mix) => mix.chosen));
}
