// The ring: one circle for each copy, coloured by the node that holds it, inside a rim that shows
// how each arc fares: whole, short of a copy, or without a majority.

import { colour, show, sum, svg } from "./display.js";

const RADIUS = { hole: 58, copies: 130, rim: 135, edge: 139, label: 149 };
const GAP = 2;
/** A shorter arc, as a part of the whole turn, gets no name and no gap beside it. */
const NARROW = 0.04;
const LONGEST_LABEL = 10;

let drawn = null;

const holdsItsCopies = (node) => node.up && node.movement !== "refilling";

export function showRing(drawing, nodes) {
  const version = JSON.stringify([drawing.version, nodes.map((node) => [node.name, holdsItsCopies(node)])]);
  if (version === drawn || drawing.arcs.length === 0) return;
  drawn = version;

  const members = drawing.members.map((name) => {
    const place = nodes.findIndex((node) => node.name === name);
    return { name, up: place >= 0 && holdsItsCopies(nodes[place]), colour: colour(Math.max(place, 0)) };
  });
  const copies = drawing.arcs[0][0].length;
  const depth = (RADIUS.copies - RADIUS.hole + GAP) / copies;
  const circles = Array.from({ length: copies }, (_, copy) => {
    const outer = RADIUS.copies - copy * depth;
    const bands = paths(runs(drawing.arcs, (replicas) => replicas[copy]), outer - depth + GAP, outer);
    return bands.map(([index, d]) => {
      const { name, up, colour } = members[index];
      return svg("path", { d, class: up ? "copy" : "copy down", ...colour }, svg("title", {}, name));
    });
  });
  const fares = (replicas) => {
    const up = replicas.filter((index) => members[index].up).length;
    return up === copies ? "good" : 2 * up > copies ? "warn" : "bad";
  };
  const rim = paths(runs(drawing.arcs, fares), RADIUS.rim, RADIUS.edge);
  const named = runs(drawing.arcs, (replicas) => replicas[0]).filter(({ from, to }) => to - from > NARROW);
  show(
    "ring",
    hatching(),
    ...circles.flat(),
    ...rim.map(([level, d]) => svg("path", { d, class: `rim ${level}` })),
    ...named.map(({ value, from, to }) => label(members[value], (from + to) / 2)),
    svg("text", { class: "middle", y: -4 }, `${nodes.filter((node) => node.up).length}/${nodes.length}`),
    svg("text", { class: "under", y: 22 }, "nodes up"),
  );
}

/** The stretches of the turn, from 0 to 1, over which `of` gives one value. */
function runs(arcs, of) {
  const [found, total] = [[], sum(arcs, ([, partitions]) => partitions)];
  let passed = 0;
  for (const [replicas, partitions] of arcs) {
    const value = of(replicas);
    if (found.at(-1)?.value !== value) found.push({ value, from: passed / total });
    passed += partitions;
    found.at(-1).to = passed / total;
  }
  return found;
}

/** One path for each value, so that a large cluster's thousands of arcs are few elements. */
function paths(stretches, inner, outer) {
  const byValue = new Map();
  for (const { value, from, to } of stretches) {
    const inset = stretches.length > 1 && to - from > NARROW / 4 ? GAP / 2 : 0;
    byValue.set(value, (byValue.get(value) ?? "") + sector(from, to, inner, outer, inset));
  }
  return [...byValue];
}

function sector(from, to, inner, outer, inset) {
  // In two halves, as one arc cannot go all the way round.
  const edge = (radius, start, end, clockwise) => {
    const trim = (Math.sign(end - start) * inset) / (2 * Math.PI * radius);
    const arcTo = (turn) => `A${radius},${radius} 0 0 ${clockwise} ${point(turn, radius)}`;
    return `${point(start + trim, radius)}${arcTo((start + end) / 2)}${arcTo(end - trim)}`;
  };
  return `M${edge(outer, from, to, 1)}L${edge(inner, to, from, 0)}Z`;
}

const point = (turn, radius) =>
  [Math.sin(2 * Math.PI * turn), -Math.cos(2 * Math.PI * turn)].map((part) => Number((radius * part).toFixed(2)));

function label({ name, up }, turn) {
  const [x, y] = point(turn, RADIUS.label);
  const letters = [...name];
  // Names in one cluster tend to differ at the end.
  const text = letters.length > LONGEST_LABEL ? `…${letters.slice(1 - LONGEST_LABEL).join("")}` : name;
  const anchor = Math.abs(x) < 30 ? "middle" : x > 0 ? "start" : "end";
  return svg("text", { x, y, "text-anchor": anchor, class: up ? "label" : "label down" }, text);
}

function hatching() {
  const tile = { id: "hatching", width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("pattern", tile, svg("rect", { width: 6, height: 6, opacity: 0.12 }), svg("rect", { width: 1.5, height: 6 }));
}
