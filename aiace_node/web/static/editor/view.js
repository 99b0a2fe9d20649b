// How the case is being looked at. None of it is saved on the node.

import { contoursAt } from "./draft.js";
import { boundsOf } from "./layer.js";

export const WINDOWS = [
  { name: "Soft tissue", level: 40, width: 400 },
  { name: "Brain", level: 40, width: 100 },
  { name: "Bone", level: 450, width: 1800 },
  { name: "Lung", level: -600, width: 1500 },
];

export const TOOLS = {
  boundary: {
    label: "Boundary",
    key: "B",
    hint: "Click or drag on the true boundary, and the contour follows.",
  },
  inside: { label: "Inside", key: "I", hint: "Click on something that belongs to the structure." },
  outside: {
    label: "Outside",
    key: "O",
    hint: "Click on something that does not belong to the structure.",
  },
  hand: {
    label: "By hand",
    key: "H",
    hint: "Drag the outline itself; no model is involved. [ and ] set the reach.",
  },
  pan: { label: "Pan", key: "P", hint: "Drag to move the image." },
};

const within = (value, low, high) => Math.min(Math.max(value, low), high);

/** The box round some polygons, as its centre and its longer side. */
export function extentOf(polygons) {
  const [left, top, right, bottom] = boundsOf(polygons.flat());
  return {
    centreMm: [(left + right) / 2, (top + bottom) / 2],
    sizeMm: Math.max(right - left, bottom - top),
  };
}

/** Announces "change" after each `set`. */
export class View extends EventTarget {
  name = null;
  tool = "boundary";
  window = WINDOWS[0];
  hidden = new Set();
  ghost = true;
  outlines = true;
  spread = false;
  spreadMm = 10;
  reachMm = 10;
  dragging = false;

  constructor(series, draft) {
    super();
    this.series = series;
    this.draft = draft;
    this.index = series.z_mm.length >> 1;
    this.fit();
  }

  get structure() {
    return this.draft.structures.get(this.name);
  }

  set(values) {
    Object.assign(this, values);
    this.dispatchEvent(new Event("change"));
  }

  /** `fieldMm` is how much of the patient the viewport's shorter side shows. */
  fit() {
    const { origin_mm: origin, spacing_mm: spacing, columns, rows } = this.series;
    const centreMm = [columns, rows].map(
      (pixels, axis) => origin[axis] + (spacing[axis] * (pixels - 1)) / 2,
    );
    this.set({ centreMm, fieldMm: Math.max(columns * spacing[0], rows * spacing[1]) });
  }

  /** Zooms while `fixedMm` stays where it is on the screen. */
  zoom(factor, fixedMm = this.centreMm) {
    const fieldMm = within(this.fieldMm / factor, 15, 2000);
    const ratio = fieldMm / this.fieldMm;
    const centreMm = fixedMm.map((fixed, axis) => fixed + (this.centreMm[axis] - fixed) * ratio);
    this.set({ fieldMm, centreMm });
  }

  scroll(slices) {
    this.set({ index: within(this.index + slices, 0, this.series.z_mm.length - 1) });
  }

  changeReach(factor) {
    this.set({ reachMm: within(this.reachMm * factor, 2, 60) });
  }

  /** The indices of the slices on which a structure is drawn. */
  slicesOf(structure) {
    return [...this.series.z_mm.keys()].filter(
      (i) => contoursAt(structure, this.series.z_mm[i]).length,
    );
  }

  /** Selects a structure, and brings it into view if it is not. */
  select(name, toMiddle = false) {
    const structure = this.draft.structures.get(name);
    const slices = this.slicesOf(structure);
    this.hidden.delete(name);
    if (!slices.length) return this.set({ name });
    const index =
      slices.includes(this.index) && !toMiddle ? this.index : slices[slices.length >> 1];
    const { centreMm } = extentOf(contoursAt(structure, this.series.z_mm[index]));
    const inView = centreMm.every(
      (mm, axis) => Math.abs(mm - this.centreMm[axis]) < this.fieldMm * 0.4,
    );
    this.set({ name, index, centreMm: inView ? this.centreMm : centreMm });
  }

  selectNext(step) {
    const names = [...this.draft.structures.keys()];
    if (names.length) this.select(names.at((names.indexOf(this.name) + step) % names.length));
  }
}
