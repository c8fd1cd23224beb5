// Polls the node that served the page, while the page can be seen, and hands each answer to the views.

import { showHealth, showLostContact } from "./health.js";
import { showNodes } from "./nodes.js";
import { showRing } from "./ring.js";
import { measure, showTraffic } from "./traffic.js";

const RETRY_MS = 1000;
const PATIENCE_MS = 5000;

let drawing = { version: null };

async function load(file) {
  const response = await fetch(`dashboard/${file}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`It says: ${await response.text()}`);
  return response.json();
}

async function gather() {
  const state = await load("state.json");
  const version = `${state.status.cluster} ${state.status.epoch}`;
  if (drawing.version !== version) drawing = { ...(await load("ring.json")), version };
  return state;
}

function render(state) {
  const { nodes } = state.status;
  nodes.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const rates = measure(state);
  document.querySelector("main").hidden = nodes.length === 0;
  showHealth(state, rates);
  showRing(drawing, nodes);
  showTraffic();
  showNodes(nodes, rates);
}

for (;;) {
  const state = await gather().catch(showLostContact);
  if (state) render(state);
  await new Promise((wake) => setTimeout(wake, state?.period_ms ?? RETRY_MS));
  // A hidden tab gets no frames, and so asks for nothing.
  await new Promise(requestAnimationFrame);
}
