// The CT's pixels: fetched ahead of the scrolling, kept within a budget, and windowed.

import { hounsfieldUnits } from "../api.js";

const BUDGET_BYTES = 256 * 2 ** 20;
const AHEAD = 8;
const AT_ONCE = 2;

export class Slices {
  #held = new Map();
  #fetching = new Set();
  #wanted = 0;
  #failedAt = -Infinity;

  /** `arrived(index)` is called for each slice fetched, and `failed(error)` for each that was not. */
  constructor(series, arrived, failed) {
    Object.assign(this, { series, arrived, failed });
    this.capacity = Math.max(2 * AHEAD + 1, BUDGET_BYTES / (2 * series.rows * series.columns));
  }

  /** The slice's Hounsfield units, or undefined while they are on their way. */
  get(index) {
    this.#wanted = index;
    this.#fetchNearest();
    return this.#held.get(index);
  }

  #fetchNearest() {
    if (performance.now() - this.#failedAt < 1000) return;
    for (let step = 0; step <= 2 * AHEAD && this.#fetching.size < AT_ONCE; step++) {
      const index = this.#wanted + (step % 2 ? (step + 1) / 2 : -step / 2);
      const missing = !this.#held.has(index) && !this.#fetching.has(index);
      if (missing && index in this.series.z_mm) this.#fetch(index);
    }
  }

  async #fetch(index) {
    const { series_uid: uid, version } = this.series;
    this.#fetching.add(index);
    try {
      this.#held.set(
        index,
        await hounsfieldUnits(`/series/${uid}/slices/${index}?version=${version}`),
      );
      this.#dropFarthest();
      this.arrived(index);
    } catch (error) {
      this.#failedAt = performance.now();
      this.failed(error);
    }
    this.#fetching.delete(index);
    this.#fetchNearest();
  }

  #dropFarthest() {
    if (this.#held.size <= this.capacity) return;
    const distance = (index) => Math.abs(index - this.#wanted);
    this.#held.delete([...this.#held.keys()].reduce((a, b) => (distance(a) > distance(b) ? a : b)));
  }
}

/** Writes Hounsfield units into an ImageData as greys. */
export function applyWindow(units, { level, width }, image) {
  const pixels = new Uint32Array(image.data.buffer);
  const [low, gain] = [level - width / 2, 255 / width];
  for (let i = 0; i < units.length; i++) {
    const grey = (units[i] - low) * gain;
    pixels[i] = 0xff000000 | ((grey <= 0 ? 0 : grey >= 255 ? 255 : grey | 0) * 0x010101);
  }
}
