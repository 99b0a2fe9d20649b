// A transparent canvas over the CT, drawn on in patient millimetres.

import { h } from "../dom.js";

const MARGIN_PX = 6;

/** The box round some points, as [left, top, right, bottom]. */
export function boundsOf(points) {
  const bounds = [Infinity, Infinity, -Infinity, -Infinity];
  for (const point of points) {
    for (const axis of [0, 1]) {
      bounds[axis] = Math.min(bounds[axis], point[axis]);
      bounds[axis + 2] = Math.max(bounds[axis + 2], point[axis]);
    }
  }
  return bounds;
}

/** It covers only what is drawn: without a GPU, every pixel of a changed canvas is copied. */
export class Layer {
  element = h("canvas");
  #pen = this.element.getContext("2d");
  #pixelsPerMm = 1;

  /** Clears it and fits it round `pointsMm`, within a viewport of `size` whose (0, 0) mm is at `zero`. */
  begin(pointsMm, { size, zero, pixelsPerMm }) {
    const [left, top, right, bottom] = boundsOf(pointsMm).map((mm, side) => {
      const onScreen = zero[side % 2] + mm * pixelsPerMm + (side < 2 ? -MARGIN_PX : MARGIN_PX);
      return Math.round(Math.min(Math.max(onScreen, 0), size[side % 2]) * devicePixelRatio);
    });
    const [width, height] = [Math.max(right - left, 0), Math.max(bottom - top, 0)];
    Object.assign(this.element, { width, height });
    for (const [name, pixels] of Object.entries({ left, top, width, height })) {
      this.element.style[name] = `${pixels / devicePixelRatio}px`;
    }
    const scale = pixelsPerMm * devicePixelRatio;
    this.#pen.setTransform(
      scale,
      0,
      0,
      scale,
      zero[0] * devicePixelRatio - left,
      zero[1] * devicePixelRatio - top,
    );
    this.#pen.lineJoin = "bevel";
    this.#pixelsPerMm = pixelsPerMm;
  }

  outline(polygons, style) {
    this.#pen.beginPath();
    for (const polygon of polygons) {
      this.#pen.moveTo(polygon[0][0], polygon[0][1]);
      for (const [x, y] of polygon) this.#pen.lineTo(x, y);
      this.#pen.closePath();
    }
    this.#ink(style);
  }

  circle([x, y], radiusMm, style) {
    this.#pen.beginPath();
    this.#pen.arc(x, y, radiusMm, 0, 2 * Math.PI);
    this.#ink(style);
  }

  #ink({ color, fill, widthPx = 1, dashPx = [] }) {
    const pen = this.#pen;
    if (fill) {
      pen.fillStyle = fill;
      pen.fill("evenodd");
    }
    pen.strokeStyle = color;
    pen.lineWidth = widthPx / this.#pixelsPerMm;
    pen.setLineDash(dashPx.map((length) => length / this.#pixelsPerMm));
    pen.stroke();
  }
}
