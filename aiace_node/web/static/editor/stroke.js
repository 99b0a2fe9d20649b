// Clicks and strokes, sent to the editing model.

import { call } from "../api.js";
import { toast } from "../dom.js";
import { clicksAt, contoursAt } from "./draft.js";

/** A newer click within two pixels replaces an older one, so a stroke's clicks keep further apart. */
const STEP_PIXELS = 3;
const STEP_ON_SCREEN_PX = 14;

/** The part of an edit request that says which slices may change, and what is on them. */
function scope(view, structure, z, spread) {
  if (!spread) return { contours: contoursAt(structure, z) };
  const range = [z - view.spreadMm - 0.01, z + view.spreadMm + 0.01];
  const reached = view.series.z_mm.filter((other) => other >= range[0] && other <= range[1]);
  // A slice that somebody has corrected directly is never changed from a neighbour.
  const locked = reached.filter((other) => other !== z && structure.edits.get(other)?.pinned);
  return {
    contours: reached.flatMap((other) => contoursAt(structure, other)),
    spread: { z_range: range, locked_z: locked },
  };
}

/** Starts at `startMm`; returns {move(pointMm), end(pointMm)}. A click is a stroke that never moves. */
export function startStroke(viewport, kind, startMm) {
  const { view } = viewport;
  const { draft, series, structure, spread } = view;
  const z = series.z_mm[viewport.shown];
  const closestMm = STEP_PIXELS * Math.max(...series.spacing_mm);
  const stepMm = Math.max(closestMm, STEP_ON_SCREEN_PX / viewport.pixelsPerMm);
  const gesture = {};
  const unsent = [];
  let last = null;

  async function send() {
    if (!unsent.length || !draft.editable) return;
    const fresh = unsent.splice(0, series.max_clicks);
    const clicks = [...clicksAt(structure, z), ...fresh].slice(-series.max_clicks);
    const { slices } = await call("POST", "/edit", {
      series_uid: series.series_uid,
      structure: structure.name,
      clicks,
      new_clicks: fresh.length,
      ...scope(view, structure, z, spread),
    });
    const changed = slices.map((slice) =>
      slice.z === z ? { ...slice, clicks, pinned: true } : slice,
    );
    draft.commit({ name: structure.name, slices: changed, new_clicks: fresh.length }, gesture);
    await send();
  }

  const flush = () => draft.inTurn(send).catch((error) => toast(error.message));

  function add(pointMm, apartMm) {
    if (last && Math.hypot(pointMm[0] - last[0], pointMm[1] - last[1]) < apartMm) return;
    if (viewport.unitsAt(pointMm) === undefined) return;
    last = pointMm;
    unsent.push({ point: [...pointMm, z], kind });
    // Spreading runs the model on many slices, so it waits for the whole stroke.
    if (!spread) return flush();
    viewport.preview = { trail: unsent };
    viewport.redraw();
  }

  add(startMm, 0);
  return {
    move: (pointMm) => kind === "boundary" && add(pointMm, stepMm),
    end(pointMm) {
      if (kind === "boundary") add(pointMm, closestMm);
      flush();
    },
  };
}
