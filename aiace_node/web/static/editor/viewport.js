// The axial view. The node turns every CT one way, so screen right is always the patient's left.

import { assign, h, toast } from "../dom.js";
import { personName, rgb } from "../format.js";
import { clicksAt, contoursAt } from "./draft.js";
import { Layer } from "./layer.js";
import { applyWindow, Slices } from "./slices.js";

const CLICK_COLORS = { boundary: "#fff", inside: "#62d196", outside: "#ff8a80" };

export class Viewport {
  #ct = h("canvas.ct");
  #others = new Layer();
  #selected = new Layer();
  #othersState = [];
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
      [this.#ct, this.#others.element, this.#selected.element],
      Object.entries(letters).map(([side, letter]) => h(`.letter.${side}`, {}, letter)),
      h(
        ".corner.top.left",
        {},
        identity.map((line) => h("div", {}, line)),
      ),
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
    return onScreen.map(
      (at, axis) => this.view.centreMm[axis] + (at - this.#size[axis] / 2) / this.pixelsPerMm,
    );
  }

  #toScreen(point) {
    return [0, 1].map(
      (axis) => (point[axis] - this.view.centreMm[axis]) * this.pixelsPerMm + this.#size[axis] / 2,
    );
  }

  /** The Hounsfield value at a point, or undefined off the image. */
  unitsAt(pointMm) {
    const { origin_mm: origin, spacing_mm: spacing, columns, rows } = this.view.series;
    const [column, row] = pointMm.map((mm, axis) =>
      Math.round((mm - origin[axis]) / spacing[axis]),
    );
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
    const screen = {
      size: this.#size,
      zero: this.#toScreen([0, 0]),
      pixelsPerMm: this.pixelsPerMm,
      devicePixelRatio,
    };
    this.#paintOthers(z, screen);
    this.#paintSelected(z, screen);
    assign(this.#place, {
      textContent: `Slice ${this.shown + 1} / ${view.series.z_mm.length}\nz ${z.toFixed(1)} mm`,
    });
    assign(this.#windowLabel, {
      textContent: `W ${Math.round(view.window.width)}  L ${Math.round(view.window.level)}`,
    });
    Object.assign(this.element.dataset, {
      slice: this.shown,
      version: view.draft.version,
      tool: view.tool,
    });
  }

  /** The CT keeps its own pixel size and is scaled by the compositor, so a click repaints none of it. */
  #paintCt(units) {
    const { window, series } = this.view;
    if (units !== this.#painted.units || window !== this.#painted.window) {
      applyWindow(units, window, this.image);
      this.#ct.getContext("2d").putImageData(this.image, 0, 0);
      this.#painted = { units, window };
    }
    const [x, y] = this.#toScreen(
      series.origin_mm.map((mm, axis) => mm - series.spacing_mm[axis] / 2),
    );
    const [scaleX, scaleY] = series.spacing_mm.map((mm) => mm * this.pixelsPerMm);
    this.#ct.style.transform = `matrix(${scaleX}, 0, 0, ${scaleY}, ${x}, ${y})`;
  }

  /** Repainted only when they change, which a click on the selected structure never makes them. */
  #paintOthers(z, screen) {
    const { view } = this;
    const others = [...view.draft.structures.values()]
      .filter((one) => view.outlines && one !== view.structure && !view.hidden.has(one.name))
      .filter((one) => !view.draft.isOutdated(one))
      .reverse() // Derived structures come last, and must not cover the organs.
      .map((one) => [one.color, contoursAt(one, z)])
      .filter(([, contours]) => contours.length);
    const state = [JSON.stringify(screen), ...others.flat()];
    if (
      state.length === this.#othersState.length &&
      state.every((part, i) => part === this.#othersState[i])
    )
      return;
    this.#othersState = state;
    this.#others.begin(
      others.flatMap(([, contours]) => contours.flat()),
      screen,
    );
    for (const [color, contours] of others)
      this.#others.outline(contours, { color: rgb(color), widthPx: 1.25 });
  }

  #paintSelected(z, screen) {
    const { structure, outlines, hidden, ghost, tool, reachMm } = this.view;
    const layer = this.#selected;
    if (!structure || !outlines || hidden.has(structure.name)) return layer.begin([], screen);
    const contours = this.preview.contours ?? contoursAt(structure, z);
    const original = (ghost && structure.original.get(z)) || [];
    const clicks = [
      ...(structure.rejected ? [] : clicksAt(structure, z)),
      ...(this.preview.trail ?? []),
    ];
    const reachAt = tool === "hand" && this.preview.reachAt;
    const reach = reachAt ? [-reachMm, reachMm].map((by) => reachAt.map((mm) => mm + by)) : [];
    layer.begin([contours, original, [clicks.map(({ point }) => point), reach]].flat(2), screen);
    if (original !== contours) layer.outline(original, { color: "#fffc", dashPx: [4, 4] });
    layer.outline(contours, {
      color: rgb(structure.color),
      fill: rgb(structure.color, 0.06),
      widthPx: 2,
    });
    for (const { point, kind } of clicks) {
      layer.circle(point, 3 / screen.pixelsPerMm, { color: "#000", fill: CLICK_COLORS[kind] });
    }
    if (reachAt) layer.circle(reachAt, reachMm, { color: "#fff7" });
  }
}
