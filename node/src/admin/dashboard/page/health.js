// The verdict, the warnings, and the cards that sum up data and repair.

import { NOTHING, bar, bytes, count, duration, figure, html, percent, plural, show, sum } from "./display.js";

let lastHeard = null;

export function showHealth({ status, warnings, tolerance, served_by: servedBy }, rates) {
  lastHeard = new Date();
  const [level, verdict] = judge(status, warnings);
  announce(level, verdict, tolerance, warnings);
  const kind = status.cache ? "Cache" : "Durable store";
  const cluster = `${kind} · ${plural(status.nodes.length, "node")} · ${plural(status.replicas, "replica")} · `;
  show("identity", status.nodes.length > 0 && cluster, "seen from ", html("bdi", {}, servedBy));

  const reports = status.nodes.map((node) => node.report).filter(Boolean);
  showData(status, reports, rates.total);
  showRepair(reports, rates.total);
  showTransfer(status.transfer);
}

export function showLostContact(error) {
  const since = lastHeard ? `What is shown is from ${lastHeard.toLocaleTimeString()}. ` : "";
  const advice = `${since}Every other node serves this page too.`;
  announce("lost", "This node is not answering", advice, error.name === "Error" ? [error.message] : []);
}

function judge(status, warnings) {
  const down = status.nodes.filter((node) => !node.up).length;
  if (status.nodes.length === 0) return ["warn", "Not in a cluster yet"];
  if (status.unavailable_partitions > 0) return ["bad", "Some keys are unavailable"];
  if (down > 0) return ["warn", `Serving, with ${plural(down, "node")} down`];
  if (status.changing) return ["busy", "Serving, and moving data"];
  return warnings.length > 0 ? ["warn", "Needs attention"] : ["good", "Healthy"];
}

function announce(level, verdict, detail, warnings) {
  document.body.dataset.level = level;
  document.title = `${verdict} · Roundel`;
  show("verdict", verdict);
  show("tolerance", detail);
  show("warnings", ...warnings.map((warning) => html("li", {}, ...withCommands(warning))));
}

/** Warnings quote commands in backticks. */
const withCommands = (text) =>
  text.split(/`(roundel [^`]*)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

function showData(status, reports, rate) {
  // A node that is not being filled holds exactly its share of all keys, and so tells how many there are.
  const steady = status.nodes.filter((node) => node.up && node.ready && node.target_share <= node.share);
  const shares = sum(steady, (node) => node.share);
  const keys = shares > 0 ? count(Math.round(sum(steady, (node) => node.items) / shares)) : NOTHING;
  show(
    "data",
    figure("Keys", keys),
    figure("Memory", bytes(sum(reports, (report) => report.usage.bytes))),
    status.cache
      ? figure("Evictions/s", count(rate.evictions))
      : figure("Disk", bytes(sum(reports, (report) => report.disk_bytes))),
    figure("Hit ratio", percent(rate.hits / (rate.hits + rate.misses))),
    figure("Tombstones", count(sum(reports, (report) => report.usage.tombstones))),
    figure("Clients", count(sum(reports, (report) => report.traffic.connections))),
  );
}

function showRepair(reports, rate) {
  show(
    "repair",
    figure("Repair lag", duration(Math.ceil(Math.max(0, ...reports.map((report) => report.repair.lag_seconds))))),
    figure("Mended/s", count(rate.mended)),
    figure("Hints held", bytes(sum(reports, (report) => report.repair.hint_bytes))),
  );
}

function showTransfer(transfer) {
  if (!transfer) return show("transfer", html("p", { class: "muted" }, "No partition is moving."));
  const { done, total, records } = transfer;
  const progress = `Moved ${done.toLocaleString("en")} of ${plural(total, "partition")} (${count(records)} records)`;
  show("transfer", html("p", {}, progress), bar(total > 0 ? done / total : 0));
}
