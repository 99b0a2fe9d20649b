// The axial view. The node turns every CT one way, so screen right is always the patient's left.

import { fill, h, toast } from "../dom.js";
import { personName, rgb } from "../format.js";
import { clicksAt, contoursAt } from "./draft.js";
import { applyWindow, Slices } from "./slices.js";

const CLICK_COLORS = { boundary: "#fff", inside: "#62d196", outside: "#ff8a80" };

export class Viewport {
  #ct = h("canvas.ct");
  #overlay = h("canvas.overlay");
  #place = h(".corner.top.right");
  #windowLabel = h(".corner.bottom.left");
  #pointerLabel = h(".corner.bottom.right");
  #painted = {};
  #frame = 0;
  #size = [0, 0];
  /** The slice on screen, which lags `view.index` while pixels load. Tools act on this one. */
  shown = null;
  /** What a tool shows before it is committed: {contours?, trail?, reachAt?}. */
  preview = {};

  constructor(view, signal) {
    const { series, draft } = view;
    this.view = view;
    Object.assign(this.#ct, { width: series.columns, height: series.rows });
    this.image = new ImageData(series.columns, series.rows);
    let announceFirst;
    this.firstSlice = new Promise((resolve) => (announceFirst = resolve));
    this.slices = new Slices(
      series,
      () => {
        announceFirst();
        if (this.shown !== view.index) this.redraw();
      },
      (error) => {
        if (signal.aborted || this.shown === view.index) return;
        toast(error.message);
        setTimeout(() => this.redraw(), 1100);
      },
    );
    const letters = { top: "A", bottom: "P", left: "R", right: "L" };
    const identity = [personName(series.patient_name), series.patient_id];
    this.element = h(
      ".viewport",
      {},
      this.#ct,
      this.#overlay,
      Object.entries(letters).map(([side, letter]) => h(`.letter.${side}`, {}, letter)),
      h(".corner.top.left", {}, identity.map((line) => h("div", {}, line))),
      [this.#place, this.#windowLabel, this.#pointerLabel],
    );
    const observer = new ResizeObserver(([{ contentRect }]) => {
      this.#size = [contentRect.width, contentRect.height];
      this.#paint();
    });
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
    for (const source of [view, draft]) source.addEventListener("change", () => this.redraw());
    this.slices.get(view.index);
  }

  get pixelsPerMm() {
    return Math.min(...this.#size) / this.view.fieldMm;
  }

  /** The patient's (x, y) under a pointer event. */
  toMm(event) {
    const { left, top } = this.element.getBoundingClientRect();
    const onScreen = [event.clientX - left, event.clientY - top];
    return onScreen.map((at, axis) => this.view.centreMm[axis] + (at - this.#size[axis] / 2) / this.pixelsPerMm);
  }

  #toScreen(point) {
    return [0, 1].map((axis) => (point[axis] - this.view.centreMm[axis]) * this.pixelsPerMm + this.#size[axis] / 2);
  }

  /** The Hounsfield value at a point, or undefined off the image. */
  unitsAt(pointMm) {
    const { origin_mm: origin, spacing_mm: spacing, columns, rows } = this.view.series;
    const [column, row] = pointMm.map((mm, axis) => Math.round((mm - origin[axis]) / spacing[axis]));
    if (column < 0 || column >= columns || row < 0 || row >= rows) return undefined;
    return this.#painted.units?.[row * columns + column];
  }

  showPointer(pointMm) {
    const units = this.unitsAt(pointMm);
    const [x, y] = pointMm.map((mm) => mm.toFixed(1));
    this.#pointerLabel.textContent = units === undefined ? "" : `${units} HU   x ${x}  y ${y} mm`;
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#paint();
    });
  }

  #paint() {
    const { view } = this;
    const loaded = this.slices.get(view.index);
    if (loaded) this.shown = view.index;
    this.element.classList.toggle("loading", !loaded);
    if (this.shown === null || !this.pixelsPerMm) return;
    this.#paintCt(loaded ?? this.#painted.units);
    const z = view.series.z_mm[this.shown];
    this.#paintOverlay(z);
    const place = [`Slice ${this.shown + 1} / ${view.series.z_mm.length}`, `z ${z.toFixed(1)} mm`];
    fill(this.#place, place.map((line) => h("div", {}, line)));
    this.#windowLabel.textContent = `W ${Math.round(view.window.width)}  L ${Math.round(view.window.level)}`;
    Object.assign(this.element.dataset, { slice: this.shown, version: view.draft.version, tool: view.tool });
  }

  /** The CT keeps its own pixel size and is scaled by the compositor, so a click repaints none of it. */
  #paintCt(units) {
    const { window, series } = this.view;
    if (units !== this.#painted.units || window !== this.#painted.window) {
      applyWindow(units, window, this.image);
      this.#ct.getContext("2d").putImageData(this.image, 0, 0);
      this.#painted = { units, window };
    }
    const [x, y] = this.#toScreen(series.origin_mm.map((mm, axis) => mm - series.spacing_mm[axis] / 2));
    const [scaleX, scaleY] = series.spacing_mm.map((mm) => mm * this.pixelsPerMm);
    this.#ct.style.transform = `matrix(${scaleX}, 0, 0, ${scaleY}, ${x}, ${y})`;
  }

  #paintOverlay(z) {
    const { view } = this;
    const [width, height] = this.#size.map((side) => Math.round(side * devicePixelRatio));
    if (this.#overlay.width !== width || this.#overlay.height !== height) {
      Object.assign(this.#overlay, { width, height });
    }
    const pen = this.#overlay.getContext("2d");
    pen.reset();
    if (!view.outlines) return;
    const scale = this.pixelsPerMm * devicePixelRatio;
    const [x, y] = this.#toScreen([0, 0]).map((at) => at * devicePixelRatio);
    pen.setTransform(scale, 0, 0, scale, x, y);
    pen.lineJoin = "bevel";
    for (const structure of view.draft.structures.values()) {
      if (structure === view.structure || view.hidden.has(structure.name)) continue;
      this.#outline(pen, contoursAt(structure, z), rgb(structure.color, 0.85), 1);
    }
    if (view.structure && !view.hidden.has(view.name)) this.#paintSelected(pen, view.structure, z);
  }

  #paintSelected(pen, structure, z) {
    const contours = this.preview.contours ?? contoursAt(structure, z);
    const original = structure.original.get(z) ?? [];
    if (this.view.ghost && original !== contours) this.#outline(pen, original, "#fffc", 1, [4, 4]);
    this.#outline(pen, contours, rgb(structure.color), 2);
    pen.fillStyle = rgb(structure.color, 0.08);
    pen.fill("evenodd");
    const clicks = structure.rejected ? [] : clicksAt(structure, z);
    for (const { point, kind } of [...clicks, ...(this.preview.trail ?? [])]) {
      this.#circle(pen, point, 2.5 / this.pixelsPerMm, "#000");
      pen.fillStyle = CLICK_COLORS[kind];
      pen.fill();
    }
    if (this.view.tool === "hand" && this.preview.reachAt) {
      this.#circle(pen, this.preview.reachAt, this.view.reachMm, "#fff7");
    }
  }

  #outline(pen, polygons, color, widthPx, dashPx = []) {
    pen.beginPath();
    for (const polygon of polygons) {
      pen.moveTo(polygon[0][0], polygon[0][1]);
      for (const [x, y] of polygon) pen.lineTo(x, y);
      pen.closePath();
    }
    this.#stroke(pen, color, widthPx, dashPx);
  }

  #circle(pen, [x, y], radiusMm, color) {
    pen.beginPath();
    pen.arc(x, y, radiusMm, 0, 2 * Math.PI);
    this.#stroke(pen, color, 1, []);
  }

  #stroke(pen, color, widthPx, dashPx) {
    pen.strokeStyle = color;
    pen.lineWidth = widthPx / this.pixelsPerMm;
    pen.setLineDash(dashPx.map((length) => length / this.pixelsPerMm));
    pen.stroke();
  }
}
