// Figures as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} value */
export function count(value) {
  return value > 0 && value < 9.95 && !Number.isInteger(value)
    ? value.toFixed(1)
    : whole.format(value);
}

/** @param {number} share From 0 to 1. A little is never shown as nothing. */
export function percent(share) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}

/** @param {number} ms */
export function millis(ms) {
  return ms >= 1000 ? `${(ms / 1000).toFixed(1)}\u00a0s` : `${count(ms)}\u00a0ms`;
}

/** @param {number} seconds */
export function seconds(seconds) {
  return millis(seconds * 1000);
}

/** @param {string | number} time Shown with its date unless that is today. */
export function clock(time) {
  const date = new Date(time);
  const text = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date().toDateString()) return text;
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${text}`;
}

/** @param {string[]} names A long list ends with how many more there are. */
export function list(names) {
  const shown = names.length > 4 ? [...names.slice(0, 3), `${names.length - 3} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}

/** @param {import("./types.js").Signature} order */
export function signature({ by, at, reason, until }) {
  return `${by} at ${clock(at)}${until ? `, until ${clock(until)}` : ""}${reason ? `: ${reason}` : ""}`;
}

/** @param {number} value */
function rounded(value) {
  return whole.format(value);
}

/**
 * Each signal's unit, and its phrase with places for its value and its baseline.
 * @type {Record<string, [(value: number) => string, string]>}
 */
const SIGNALS = {
  "response-time": [seconds, "response time rose to {} (baseline {})"],
  "core-response-time": [seconds, "core response time rose to {} (baseline {})"],
  "core-elsewhere": [seconds, "another upstream's core response time rose to {} (baseline {})"],
  "full-queue": [rounded, "it answered 503 with {} calls in flight (first limit {})"],
  overdue: [rounded, "{} of its {} calls in flight were overdue"],
  "long-calls": [rounded, "it held {} calls open while {} core calls waited"],
  "fallback-ramp": [rounded, "fallback calls in flight reached {} (allowance {})"],
  utilization: [percent, "reported utilisation {} (maximum {})"],
  "scheduling-delay": [seconds, "scheduling delay {} (target {})"],
  "cpu-ceiling": [percent, "CPU {} (ceiling {})"],
  "load-ceiling": [count, "load per core {} (ceiling {})"],
  "rt-ceiling": [seconds, "mean response time {} (ceiling {})"],
  "in-flight-ceiling": [rounded, "requests in flight {} (ceiling {})"],
  "rps-ceiling": [rounded, "requests a second {} (ceiling {})"],
};

/** The signals that hold back one endpoint and no other. */
export const CAPS = ["overdue", "long-calls", "fallback-ramp"];

/** @param {import("./types.js").Cause} cause */
export function cause({ signal, value, baseline }) {
  const [unit, phrase] = SIGNALS[signal] ?? [count, `${signal} {} (against {})`];
  return phrase.replace("{}", unit(value)).replace("{}", unit(baseline));
}

/** @param {import("./types.js").Cause} figure The response time that a limit is holding. */
export function holding(figure) {
  return cause(figure).replace(" rose to ", " at ");
}
