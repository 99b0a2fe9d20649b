// What the mouse does in the axial view.

import { toast } from "../dom.js";
import { whyNotEditable } from "./actions.js";
import { startNudge } from "./nudge.js";
import { startStroke } from "./stroke.js";

/** A wheel's notch is at least this much; a touchpad's small steps add up to it. */
const WHEEL_STEP = 40;
/** A usual notch. The browser merges those that fall within one frame. */
const NOTCH = 110;

function startPan(viewport, startMm) {
  const { view } = viewport;
  return {
    move: (pointMm) =>
      view.set({ centreMm: view.centreMm.map((mm, axis) => mm + startMm[axis] - pointMm[axis]) }),
  };
}

function startWindowing(view, start) {
  const { level, width } = view.window;
  return {
    move(_, { clientX, clientY }) {
      const wider = Math.min(Math.max(width * 1.005 ** (clientX - start.clientX), 10), 8000);
      view.set({
        window: { level: level + ((clientY - start.clientY) * width) / 400, width: wider },
      });
    },
  };
}

function startDrag(viewport, event) {
  const { view } = viewport;
  const startMm = viewport.toMm(event);
  if (event.button === 2 && event.shiftKey) return startWindowing(view, event);
  if (event.button !== 0 || view.tool === "pan" || !view.draft.editable)
    return startPan(viewport, startMm);
  const refusal = whyNotEditable(view);
  if (refusal) return toast(refusal);
  if (viewport.unitsAt(startMm) === undefined) return toast("That is outside the image.");
  const kind = event.shiftKey ? "inside" : event.altKey ? "outside" : view.tool;
  return kind === "hand" ? startNudge(viewport, startMm) : startStroke(viewport, kind, startMm);
}

export function followPointer(viewport) {
  const { element, view } = viewport;
  let drag = null;
  let wheeled = 0;

  element.onpointerdown = (event) => {
    if (drag || viewport.shown === null) return;
    event.preventDefault();
    document.activeElement.blur();
    element.setPointerCapture(event.pointerId);
    drag = startDrag(viewport, event);
    view.dragging = Boolean(drag);
  };
  element.onpointermove = (event) => {
    const pointMm = viewport.toMm(event);
    viewport.showPointer(pointMm);
    if (drag) return drag.move(pointMm, event);
    if (view.tool !== "hand") return;
    viewport.preview = { reachAt: pointMm };
    viewport.redraw();
  };
  element.onpointerup = element.onpointercancel = (event) => {
    if (event.type === "pointerup") drag?.end?.(viewport.toMm(event));
    drag = null;
    view.dragging = false;
    if (Object.keys(viewport.preview).length) viewport.redraw();
    viewport.preview = {};
  };
  element.oncontextmenu = (event) => event.preventDefault();
  element.onwheel = (event) => {
    event.preventDefault();
    if (drag) return;
    const delta =
      event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * WHEEL_STEP;
    if (event.ctrlKey || event.metaKey) return view.zoom(1.002 ** -delta, viewport.toMm(event));
    wheeled += delta;
    if (Math.abs(wheeled) < WHEEL_STEP) return;
    view.scroll(-Math.sign(wheeled) * Math.max(1, Math.round(Math.abs(wheeled) / NOTCH)));
    wheeled = 0;
  };
}
