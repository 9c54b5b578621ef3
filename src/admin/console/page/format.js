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

/** @type {Record<string, [string, (value: number) => string, string]>} */
const SIGNALS = {
  "response-time": ["response time", seconds, "baseline"],
  "core-response-time": ["core response time", seconds, "baseline"],
  "core-elsewhere": ["another upstream's core response time", seconds, "baseline"],
  overdue: ["overdue requests", count, "allowance"],
  "fallback-ramp": ["fallback calls in flight", count, "allowance"],
  utilization: ["reported utilisation", percent, "maximum"],
  "scheduling-delay": ["scheduling delay", seconds, "target"],
  "cpu-ceiling": ["CPU", percent, "ceiling"],
  "load-ceiling": ["load per core", count, "ceiling"],
  "rt-ceiling": ["mean response time", seconds, "ceiling"],
  "in-flight-ceiling": ["requests in flight", count, "ceiling"],
  "rps-ceiling": ["requests a second", count, "ceiling"],
};

/** @param {import("./types.js").Cause} cause */
export function cause({ signal, value, baseline }) {
  const [what, unit, against] = SIGNALS[signal] ?? [signal, count, "against"];
  return `${what} ${unit(value)} (${against} ${unit(baseline)})`;
}
