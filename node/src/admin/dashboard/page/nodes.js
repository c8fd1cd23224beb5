// The table of members. On a phone each row becomes a card, labelled from `data-label`.

import { NOTHING, bar, bytes, colour, count, duration, html, percent, show } from "./display.js";

const NEARLY_FULL = 0.9;

/** A heading, a class, and the cell's contents, which are falsy when the node has not reported. */
const COLUMNS = [
  ["Node", "node", name],
  ["State", "state", state],
  ["Zone", "", (node) => node.zone && html("bdi", {}, node.zone)],
  ["Share of keys", "gauge", share],
  ["Memory", "gauge", ({ report }) => report && memory(report)],
  ["Items", "number", ({ report }) => report && count(report.usage.items)],
  ["Commands/s", "number", (_, rate) => rate && count(rate.reads + rate.writes)],
  ["p99", "number", (_, rate) => rate && duration(rate.p99)],
  ["Repair lag", "number", ({ report }) => report && duration(Math.ceil(report.repair.lag_seconds))],
  ["Uptime", "number", ({ report }) => report && duration(Math.ceil(report.traffic.uptime_micros / 1e6))],
  ["Version", "number", ({ report }) => report?.version],
];

export function showNodes(nodes, rates) {
  show("columns", ...COLUMNS.map(([heading, kind]) => html("th", { scope: "col", class: kind }, heading)));
  const row = (node, place) => {
    const cell = ([heading, kind, contents]) =>
      html("td", { class: kind, "data-label": heading }, contents(node, rates.byNode.get(node.name)) || NOTHING);
    return html("tr", { class: node.up ? "" : "down", ...colour(place) }, ...COLUMNS.map(cell));
  };
  show("nodes", ...nodes.map(row));
}

function name(node) {
  return html("div", {}, html("bdi", { class: "name" }, node.name), html("small", {}, node.addresses.client));
}

function state(node) {
  const pill = (level, text) => html("span", { class: `pill ${level}` }, text);
  if (!node.up) return pill("bad", node.down_seconds ? `down ${duration(Math.ceil(node.down_seconds))}` : "down");
  if (node.movement) return pill("busy", node.movement);
  if (!node.ready) return pill("warn", "not ready");
  return node.report.disk_full ? pill("warn", "disk full") : pill("good", "up");
}

function share(node) {
  const heading = node.target_share === node.share ? "" : ` → ${percent(node.target_share)}`;
  return html("div", {}, percent(node.share) + heading, bar(node.share, "own"));
}

function memory({ usage, memory_budget: budget, evicts }) {
  const used = usage.bytes / budget;
  return html("div", {}, `${bytes(usage.bytes)} · ${Math.round(100 * used)}%`, bar(used, used > NEARLY_FULL && !evicts ? "warn" : ""));
}
