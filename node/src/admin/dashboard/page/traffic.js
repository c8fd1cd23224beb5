// Rates and percentiles from the difference between two reports, and charts of the last minute.

import { NOTHING, count, duration, figure, html, show, sum, svg } from "./display.js";

const SPAN_MS = 60_000;
/** The line is broken where no report came for this many periods, as while the tab was hidden. */
const BREAK_AFTER = 5;

const TOTALS = {
  reads: (report) => report.traffic.reads,
  writes: (report) => report.traffic.writes,
  errors: (report) => report.traffic.errors,
  hits: (report) => report.traffic.hits,
  misses: (report) => report.traffic.misses,
  evictions: (report) => report.usage.evictions,
  mended: (report) => report.repair.records,
};

/** By name, each node's last report and the rates that led up to it. */
let known = new Map();
let history = [];

/** Rates a second, for the whole cluster and for each node that has reported twice. */
export function measure({ status, latency_bounds_micros: bounds, period_ms: period }) {
  const reporting = status.nodes.filter((node) => node.report);
  known = new Map(reporting.map(({ name, report }) => [name, { report, rate: since(known.get(name), report, bounds) }]));
  const byNode = new Map([...known].filter(([, { rate }]) => rate).map(([name, { rate }]) => [name, rate]));
  const rates = [...byNode.values()];
  const total = withLatency(
    eachTotal((name) => sum(rates, (rate) => rate[name])),
    [...bounds, Infinity].map((_, bucket) => sum(rates, (rate) => rate.buckets[bucket] ?? 0)),
    bounds,
  );
  const time = performance.now();
  history = history.filter((sample) => time - sample.time <= SPAN_MS);
  const followsOn = time - history.at(-1)?.time < BREAK_AFTER * period;
  if (rates.length > 0) history.push({ ...total, time, followsOn });
  return { total, byNode };
}

const eachTotal = (amount) => Object.fromEntries(Object.keys(TOTALS).map((name) => [name, amount(name)]));

const withLatency = (rates, buckets, bounds) => ({
  ...rates,
  buckets,
  p50: percentile(0.5, buckets, bounds),
  p99: percentile(0.99, buckets, bounds),
});

function since(last, report, bounds) {
  if (!last) return null;
  const seconds = (report.traffic.uptime_micros - last.report.traffic.uptime_micros) / 1e6;
  // The same report again, or one from after a restart.
  if (seconds <= 0) return seconds === 0 ? last.rate : null;
  const rate = (now, before) => Math.max(now - (before ?? 0), 0) / seconds;
  return withLatency(
    eachTotal((name) => rate(TOTALS[name](report), TOTALS[name](last.report))),
    report.traffic.latency.map((total, bucket) => rate(total, last.report.traffic.latency[bucket])),
    bounds,
  );
}

/** In seconds, taking commands as spread evenly within a bucket, as Prometheus does. NaN if there were none. */
function percentile(fraction, buckets, bounds) {
  let rank = fraction * sum(buckets);
  for (const [bucket, within] of buckets.entries()) {
    const [low, high] = [bounds[bucket - 1] ?? 0, bounds[bucket] ?? bounds.at(-1)];
    if (within > 0 && rank <= within) return (low + ((high - low) * rank) / within) / 1e6;
    rank -= within;
  }
  return NaN;
}

export function showTraffic() {
  chart("throughput", count, 10, [["reads", "Reads", "first"], ["writes", "Writes", "second"], ["errors", "Errors", "bad"]]);
  chart("latency", duration, 1e-4, [["p50", "Median", "first"], ["p99", "p99", "second"]]);
}

function chart(id, format, lowestTop, series) {
  const now = history.at(-1);
  show(`${id}-now`, ...series.map(([key, label, kind]) => figure(label, now ? format(now[key]) : NOTHING, `keyed ${kind}`)));

  const highest = Math.max(lowestTop, ...series.flatMap(([key]) => history.map((sample) => sample[key] || 0)));
  const decade = 10 ** Math.floor(Math.log10(highest));
  const top = decade * ([1, 2, 3, 4, 6, 8].find((step) => step * decade >= highest) ?? 10);
  const drawn = series.filter(([key]) => history.some((sample) => sample[key] > 0));
  show(
    id,
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, ...drawn.map(([key, , kind]) => curve(key, kind, top))),
    html("span", { class: "top" }, format(top)),
    html("span", { class: "half" }, format(top / 2)),
    html("span", { class: "then" }, "1 min ago"),
    html("span", { class: "now" }, "now"),
  );
}

function curve(key, kind, top) {
  const stretches = [[]];
  for (const sample of history) {
    if (!sample.followsOn || Number.isNaN(sample[key])) stretches.push([]);
    const x = 100 - (100 * (history.at(-1).time - sample.time)) / SPAN_MS;
    if (!Number.isNaN(sample[key])) stretches.at(-1).push([x, 100 - (100 * sample[key]) / top]);
  }
  const visible = stretches.filter((points) => points.length > 0);
  const line = (points) => `M${points[0]}L${points.join(" ")}`;
  const area = (points) => `${line(points)}V100H${points[0][0]}Z`;
  return svg(
    "g",
    { class: kind },
    svg("path", { class: "area", d: visible.map(area).join("") }),
    svg("path", { class: "line", d: visible.map(line).join("") }),
  );
}
