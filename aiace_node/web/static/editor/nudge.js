// Moving the outline by hand: the grabbed point follows the pointer, and its neighbours follow less.

import { toast } from "../dom.js";
import { contoursAt } from "./draft.js";

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const between = (a, b, part) => [a[0] + (b[0] - a[0]) * part, a[1] + (b[1] - a[1]) * part, a[2]];
const edgeOf = (polygon, i) => [polygon[i], polygon[(i + 1) % polygon.length]];

function nearestOnOutline(polygons, point) {
  let best = { awayMm: Infinity };
  for (const polygon of polygons) {
    for (const edge of polygon.keys()) {
      const [a, b] = edgeOf(polygon, edge);
      const along = (point[0] - a[0]) * (b[0] - a[0]) + (point[1] - a[1]) * (b[1] - a[1]);
      const foot = between(a, b, Math.min(Math.max(along / (distance(a, b) ** 2 || 1), 0), 1));
      const awayMm = distance(foot, point);
      if (awayMm < best.awayMm) best = { awayMm, polygon, edge, foot };
    }
  }
  return best;
}

/** The polygon's vertices from the grabbed point round, each with the share of the move that it takes. */
function weigh({ polygon, edge, foot }, reachMm) {
  const ring = [foot, ...polygon.slice(edge + 1), ...polygon.slice(0, edge + 1)];
  const perimeterMm = ring.reduce((sum, _, i) => sum + distance(...edgeOf(ring, i)), 0);
  const weighted = [];
  let travelledMm = 0;
  for (const i of ring.keys()) {
    const [a, b] = edgeOf(ring, i);
    const lengthMm = distance(a, b);
    // Long edges get more vertices within the reach, or they could not bend.
    const parts = Math.ceil(lengthMm / (reachMm / 8));
    for (let part = 0; part < parts; part++) {
      const atMm = travelledMm + (lengthMm * part) / parts;
      const far = Math.min(atMm, perimeterMm - atMm) / reachMm;
      const weight = far < 1 ? Math.cos((far * Math.PI) / 2) ** 2 : 0;
      if (weight || !part) weighted.push({ point: between(a, b, part / parts), weight });
    }
    travelledMm += lengthMm;
  }
  return weighted;
}

function cross([a, b], [c, d]) {
  const side = (p, q, r) => (q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0]);
  return side(a, b, c) * side(a, b, d) < -1e-12 && side(c, d, a) * side(c, d, b) < -1e-12;
}

/** Planning systems refuse, or misread, outlines that cross. */
function tangled(moved, weighted, contours) {
  const edges = contours.flatMap((polygon) => polygon.map((_, i) => edgeOf(polygon, i)));
  const hasMoved = (i) => weighted[i].weight || weighted[(i + 1) % moved.length].weight;
  return moved.some((_, i) => hasMoved(i) && edges.some((edge) => cross(edgeOf(moved, i), edge)));
}

/** Grabs the outline near `startMm`; returns {move(pointMm), end()}, or null if there is none. */
export function startNudge(viewport, startMm) {
  const { draft, series, structure, reachMm } = viewport.view;
  const z = series.z_mm[viewport.shown];
  const before = contoursAt(structure, z);
  const grabbed = nearestOnOutline(before, startMm);
  if (grabbed.awayMm > reachMm) {
    toast(`Start on the outline of ${structure.name}, then drag it.`);
    return null;
  }
  const weighted = weigh(grabbed, reachMm);
  let contours = null;
  return {
    move(pointMm) {
      if (viewport.unitsAt(pointMm) === undefined) return;
      const [dx, dy] = [pointMm[0] - startMm[0], pointMm[1] - startMm[1]];
      const moved = weighted.map(({ point: [x, y], weight }) => [
        x + dx * weight,
        y + dy * weight,
        z,
      ]);
      const next = before.map((polygon) => (polygon === grabbed.polygon ? moved : polygon));
      if (!(dx || dy) || tangled(moved, weighted, next)) return;
      contours = next;
      viewport.preview = { contours, reachAt: pointMm };
      viewport.redraw();
    },
    end() {
      // The slice's clicks are dropped: the next edit would pull the outline back to them.
      const slices = [{ z, contours, clicks: [], pinned: true }];
      if (contours) draft.inTurn(() => draft.commit({ name: structure.name, slices }));
    },
  };
}
