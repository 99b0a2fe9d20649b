// The small sagittal or coronal view through the selected structure, for finding its ends.

import { hounsfieldUnits } from "../api.js";
import { h } from "../dom.js";
import { rgb } from "../format.js";
import { contoursAt } from "./draft.js";
import { applyWindow } from "./slices.js";
import { extentOf } from "./view.js";

const SIDE_PX = 252;
/** `across` is the patient axis that runs from left to right on the screen. */
const PLANES = {
  Sagittal: { across: 1, letters: { left: "A", right: "P" } },
  Coronal: { across: 0, letters: { left: "R", right: "L" } },
};

/** Where a slice's polygons cross a line, in order: each pair is a stretch inside the structure. */
function crossings(polygons, across, atMm) {
  const found = [];
  for (const polygon of polygons) {
    let a = polygon.at(-1);
    for (const b of polygon) {
      const [from, to] = [a[1 - across] - atMm, b[1 - across] - atMm];
      if (from < 0 !== to < 0)
        found.push(a[across] + ((b[across] - a[across]) * from) / (from - to));
      a = b;
    }
  }
  return found.sort((a, b) => a - b);
}

export class Overview {
  #canvas = h("canvas");
  #backdrop = new OffscreenCanvas(SIDE_PX, SIDE_PX);
  #backdropOf = "";
  #letters = { left: h(".letter.left"), right: h(".letter.right") };
  #plane = "Sagittal";
  #volume = null;
  #aimedAt;
  #frame = 0;

  constructor(view) {
    this.view = view;
    this.buttons = Object.keys(PLANES).map((plane) =>
      h("button.plain", { onclick: () => this.#turn(plane) }, plane),
    );
    this.#canvas.width = this.#canvas.height = Math.round(SIDE_PX * devicePixelRatio);
    this.#canvas.title = "Click to go to a slice";
    this.#canvas.onpointerdown = this.#canvas.onpointermove = (event) => {
      if (event.buttons && this.#volume) view.set({ index: this.#sliceAt(event.offsetY) });
    };
    const letters = [
      h(".letter.top", {}, "S"),
      h(".letter.bottom", {}, "I"),
      Object.values(this.#letters),
    ];
    this.element = h(
      "section.overview",
      {},
      h(".buttons", {}, this.buttons),
      h(".picture", {}, this.#canvas, letters),
    );
    for (const source of [view, view.draft])
      source.addEventListener("change", () => this.#redraw());
    this.#turn(this.#plane);
  }

  /** Fetches a coarse copy of the whole CT, from which any plane is cut without asking again. */
  async load() {
    const { series_uid: uid, version } = this.view.series;
    this.#volume = await hounsfieldUnits(`/series/${uid}/overview?version=${version}`);
    this.#redraw();
  }

  #turn(plane) {
    this.#plane = plane;
    for (const button of this.buttons) button.ariaPressed = String(button.textContent === plane);
    for (const side of ["left", "right"])
      this.#letters[side].textContent = PLANES[plane].letters[side];
    this.#redraw();
  }

  #redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.#volume) this.#paint();
    });
  }

  /** Centres on the selected structure, once per selection, so that the picture holds still. */
  #aim() {
    const { structure, series } = this.view;
    const slices = structure ? this.view.slicesOf(structure).map((i) => series.z_mm[i]) : [];
    const target = slices.length ? structure : null;
    if (target === this.#aimedAt) return;
    this.#aimedAt = target;
    const zs = target ? slices : series.z_mm;
    const { centreMm } = target ? extentOf(contoursAt(target, zs[zs.length >> 1])) : this.view;
    this.centreMm = [...centreMm, (zs[0] + zs.at(-1)) / 2];
    this.pixelsPerMm = SIDE_PX / Math.max(1.25 * (zs.at(-1) - zs[0]), 180);
  }

  #zAt(y) {
    return this.centreMm[2] - (y - SIDE_PX / 2) / this.pixelsPerMm;
  }

  #yOf(z) {
    return SIDE_PX / 2 - (z - this.centreMm[2]) * this.pixelsPerMm;
  }

  #sliceAt(y) {
    const [zs, z] = [this.view.series.z_mm, this.#zAt(y)];
    return zs.reduce(
      (best, other, i) => (Math.abs(other - z) < Math.abs(zs[best] - z) ? i : best),
      0,
    );
  }

  #paintBackdrop(across) {
    const { series, window } = this.view;
    const { overview_step: step, z_mm: zs } = series;
    const sizes = [series.columns, series.rows].map((pixels) => Math.ceil(pixels / step));
    const strides = [1, sizes[0]];
    const voxel = (mm, axis) => (mm - series.origin_mm[axis]) / (series.spacing_mm[axis] * step);
    const depth = Math.min(
      Math.max(Math.round(voxel(this.centreMm[1 - across], 1 - across)), 0),
      sizes[1 - across] - 1,
    );
    const units = new Float32Array(SIDE_PX ** 2).fill(-32768);
    const sample = (slice, at) => {
      const start =
        slice * sizes[0] * sizes[1] +
        depth * strides[1 - across] +
        Math.floor(at) * strides[across];
      return (
        this.#volume[start] * (1 - (at % 1)) + this.#volume[start + strides[across]] * (at % 1)
      );
    };
    for (let y = 0; y < SIDE_PX; y++) {
      const z = this.#zAt(y + 0.5);
      const above = zs.findIndex((other) => other > z);
      if (above < 1) continue;
      const share = (z - zs[above - 1]) / (zs[above] - zs[above - 1]);
      for (let x = 0; x < SIDE_PX; x++) {
        const at = voxel(
          this.centreMm[across] + (x + 0.5 - SIDE_PX / 2) / this.pixelsPerMm,
          across,
        );
        if (at < 0 || at >= sizes[across] - 1) continue;
        units[y * SIDE_PX + x] = sample(above - 1, at) * (1 - share) + sample(above, at) * share;
      }
    }
    const image = new ImageData(SIDE_PX, SIDE_PX);
    applyWindow(units, window, image);
    this.#backdrop.getContext("2d").putImageData(image, 0, 0);
  }

  #paint() {
    const { view } = this;
    const { across } = PLANES[this.#plane];
    this.#aim();
    const backdropOf = JSON.stringify([across, this.centreMm, this.pixelsPerMm, view.window]);
    if (backdropOf !== this.#backdropOf) this.#paintBackdrop(across);
    this.#backdropOf = backdropOf;
    const pen = this.#canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.drawImage(this.#backdrop, 0, 0);
    if (view.structure) this.#paintStructure(pen, view.structure, across);
    pen.fillStyle = "#fff";
    pen.fillRect(0, Math.round(this.#yOf(view.series.z_mm[view.index])), SIDE_PX, 1);
  }

  /** Its cut through this plane, and in the margin every slice that it is on, white where edited. */
  #paintStructure(pen, structure, across) {
    const zs = this.view.series.z_mm;
    const xOf = (mm) => SIDE_PX / 2 + (mm - this.centreMm[across]) * this.pixelsPerMm;
    for (const i of this.view.slicesOf(structure)) {
      const [top, bottom] = [1, -1].map((side) =>
        Math.round(this.#yOf((zs[i] + (zs[i + side] ?? zs[i])) / 2)),
      );
      const xs = crossings(contoursAt(structure, zs[i]), across, this.centreMm[1 - across]).map(
        xOf,
      );
      pen.fillStyle = rgb(structure.color, 0.5);
      for (let k = 0; k < xs.length; k += 2)
        pen.fillRect(xs[k], top, xs[k + 1] - xs[k], bottom - top);
      pen.fillStyle = structure.edits.has(zs[i]) ? "#fff" : rgb(structure.color);
      pen.fillRect(0, top, 4, bottom - top);
    }
  }
}
