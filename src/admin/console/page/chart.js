// What became of requests over time: one lane for each priority, each to its own scale.

import { PATIENT_MS, call, explain, query } from "./api.js";
import { node, onPress, show, tag } from "./dom.js";
import { clock, count } from "./format.js";
import { scope } from "./replicas.js";

/** @import { History, Lane, Status } from "./types.js" */

/** @type {Lane[]} */
export const PRIORITIES = ["core", "high", "normal", "low"];
/** From the bottom of a lane to its top. */
const LAYERS = /** @type {const} */ (["served", "abandoned", "failed", "shed"]);
const HOUR_MS = 3600_000;
const WEEK_MS = 7 * 24 * HOUR_MS;
/** @type {Record<string, number>} The spans of stored history. The last five minutes come live. */
const SPANS = { "1 h": HOUR_MS, "6 h": 6 * HOUR_MS, "24 h": 24 * HOUR_MS, "7 d": WEEK_MS };
const LIVE = "5 min";
const LEAST_SECONDS = 30;
const STORED_REFRESH_MS = 15_000;

/** The span that is chosen, and its end unless that is now. */
let chosen = { span: LIVE, end: /** @type {number | undefined} */ (undefined) };
/** @type {{ of: string, asked: number, history?: History, error?: string } | undefined} */
let stored;

/** @param {() => void} render Called when there is something new to draw. */
export function listenForSpans(render) {
  onPress("data-span", ({ span = LIVE }) => {
    chosen = { span, end: span === LIVE ? undefined : chosen.end };
    render();
  });
  onPress("data-move", ({ move }) => {
    const span = chosen.span === LIVE ? "1 h" : chosen.span;
    const by = chosen.span === LIVE ? 0 : Number(move) * (SPANS[span] ?? 0);
    const end = (chosen.end ?? Date.now()) + by;
    chosen = { span, end: end < Date.now() - HOUR_MS / 2 ? end : undefined };
    render();
  });
}

/**
 * @param {Status} status
 * @param {History} live The last five minutes.
 * @param {() => void} render Called when stored history has come.
 */
export function showChart(status, live, render) {
  const length = SPANS[chosen.span];
  if (length) fetchStored(length, render);
  const history = length ? stored?.history : trimmed(live);
  const problem = length ? (stored?.error ?? history?.errors.join(". ")) : "";
  show("spans", ...buttons(length));
  show("chart-note", problem ? tag("span.bad", problem) : !history && "Reading the history…");

  const drawn = history ?? { ...live, points: [] };
  /** @type {Set<string>} */
  const used = new Set(status.routes.map((route) => route.priority ?? "core"));
  const waiting = status.routes.reduce((sum, { core }) => sum + (core?.overdue ?? 0), 0);
  const lanes = PRIORITIES.filter((name) => used.has(name)).map((name) =>
    lane(name, drawn, name === "core" && !length ? waiting : 0),
  );
  const [since, until] = [Date.parse(drawn.since), Date.parse(drawn.until)];
  const ticks = [since, (since + until) / 2, until].map((at) => tag("span", history && clock(at)));
  show("chart", ...lanes, tag("div.axis", ...ticks));
}

/**
 * @param {number} length
 * @param {() => void} render
 */
function fetchStored(length, render) {
  const of = [length, chosen.end, scope()].join();
  if (stored?.of === of && Date.now() - stored.asked < STORED_REFRESH_MS) return;
  const own = { ...(stored?.of === of && stored), of, asked: Date.now() };
  stored = own;
  // Without an end, the span is reckoned by the gateway's clock.
  const { end } = chosen;
  const since = end ? new Date(end - length).toISOString() : `${length}ms`;
  const until = end ? new Date(end).toISOString() : "";
  call(query("history", { since, until, replica: scope() }), undefined, PATIENT_MS)
    .then((history) => Object.assign(own, { history, error: undefined }))
    .catch((error) => Object.assign(own, { error: `No history: ${explain(error)}` }))
    .then(render);
}

/** @param {History} live Begins with the first request, so that a young gateway's chart is full. */
function trimmed(live) {
  const least = Date.parse(live.until) - LEAST_SECONDS * 1000;
  const since = Math.min(least, Date.parse(live.points[0]?.at ?? live.until));
  return { ...live, since: new Date(since).toISOString() };
}

/** @param {number | undefined} length */
function buttons(length = 0) {
  const spans = [LIVE, ...Object.keys(SPANS)].map((span) =>
    node("button", { "data-span": span, "aria-pressed": `${span === chosen.span}` }, span),
  );
  const isFirst = (chosen.end ?? Date.now()) - length <= Date.now() - WEEK_MS + HOUR_MS / 2;
  return [
    node("button", { "data-move": "-1", "aria-label": "Earlier", disabled: isFirst }, "‹"),
    ...spans,
    node("button", { "data-move": "1", "aria-label": "Later", disabled: !chosen.end }, "›"),
  ];
}

/**
 * @param {Lane} name
 * @param {History} history
 * @param {number} waiting Calls that are overdue, and so in no layer yet.
 */
function lane(name, history, waiting) {
  const { step_seconds: step, points } = history;
  const since = Date.parse(history.since) / 1000;
  const width = Date.parse(history.until) / 1000 - since;
  const bars = points.map((point) => {
    const start = Date.parse(point.at) / 1000 - since;
    return { start, length: Math.min(step, width - start), counts: point[name], top: 0 };
  });
  const paths = LAYERS.map((layer) => {
    const shapes = bars.map((bar) => {
      const [floor, height] = [bar.top, bar.counts[layer] / bar.length];
      bar.top += height;
      return height > 0 ? `M${bar.start} ${-floor}v${-height}h${bar.length}v${height}z` : "";
    });
    return node(`path.${layer}`, { d: shapes.join("") });
  });
  const peak = Math.max(1 / step, ...bars.map(({ top }) => top));
  // Live, the labels are those of the last second, and otherwise of the whole span.
  const counted = step === 1 ? bars.filter(({ start }) => start >= width - 1) : bars;
  const labels = LAYERS.map((layer) => {
    const value = counted.reduce((sum, { counts }) => sum + counts[layer], 0);
    const word = layer === "abandoned" ? "left" : layer;
    return (value > 0 || layer === "served") && tag(`span.${layer}`, `${count(value)} ${word}`);
  });
  const plot = { viewBox: `0 ${-peak} ${width} ${peak}`, preserveAspectRatio: "none" };
  const overdue = waiting > 0 && tag("span.failed", `${count(waiting)} overdue`);
  return node(
    "div.lane",
    { "data-name": name },
    tag("div.now", tag("strong", name), overdue, ...labels),
    node("svg", { ...plot, "aria-hidden": true }, ...paths),
    tag("span.peak", count(peak)),
  );
}
