// The keyboard, and the help that lists it.

import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { clearSlice, resetSlice, step } from "./actions.js";
import { TOOLS, WINDOWS } from "./view.js";

const HELP = [
  ["Click, drag", "Apply the tool"],
  ["Shift + click, Alt + click", "Inside, outside"],
  ["Wheel, ↑ ↓, Page Up, Page Down", "Change slice"],
  ["Home, End", "Top, bottom of the structure"],
  ["Ctrl + wheel, + −", "Zoom"],
  ["Right or middle drag", "Pan"],
  ["F", "Fit the whole image"],
  ["1 to 4, Shift + right drag", "Window"],
  ["← →", "Previous, next structure"],
  ["B, I, O, H, P", "Boundary, inside, outside, by hand, pan"],
  ["[ ]", "Reach of the hand tool"],
  ["S", "Spread to neighbouring slices"],
  ["G", "Original contour as a ghost"],
  ["V", "Hide or show all contours"],
  ["Delete", "Clear this slice"],
  ["R", "Reset this slice"],
  ["Ctrl + Z, Ctrl + Y", "Undo, redo"],
];

export function showHelp() {
  const rows = HELP.map(([keys, effect]) => [h("dt", {}, keys), h("dd", {}, effect)]);
  return ask({ title: "Mouse and keyboard", body: h("dl", {}, rows), dismiss: "Close" });
}

function bindings(view) {
  const toEnd = (end) =>
    view.set({ index: (view.structure && view.slicesOf(view.structure).at(end)) ?? view.index });
  return {
    ...Object.fromEntries(
      Object.entries(TOOLS).map(([tool, { key }]) => [key.toLowerCase(), () => view.set({ tool })]),
    ),
    ...Object.fromEntries(WINDOWS.map((window, i) => [i + 1, () => view.set({ window })])),
    arrowup: () => view.scroll(1),
    arrowdown: () => view.scroll(-1),
    pageup: () => view.scroll(10),
    pagedown: () => view.scroll(-10),
    home: () => toEnd(-1),
    end: () => toEnd(0),
    arrowleft: () => view.selectNext(-1),
    arrowright: () => view.selectNext(1),
    "+": () => view.zoom(1.25),
    "=": () => view.zoom(1.25),
    "-": () => view.zoom(0.8),
    "[": () => view.changeReach(0.8),
    "]": () => view.changeReach(1.25),
    f: () => view.fit(),
    s: () => view.set({ spread: !view.spread }),
    g: () => view.set({ ghost: !view.ghost }),
    v: () => view.set({ outlines: !view.outlines }),
    r: () => resetSlice(view),
    delete: () => clearSlice(view),
    "ctrl+z": (event) => step(view, event.shiftKey ? "redo" : "undo"),
    "ctrl+y": () => step(view, "redo"),
    "?": showHelp,
  };
}

export function followKeys(view, signal) {
  const actions = bindings(view);
  function pressed(event) {
    if (view.dragging || document.querySelector("dialog") || event.target.matches("select, input"))
      return;
    // AltGr, which many layouts need for the brackets, arrives as Ctrl + Alt.
    const control = (event.ctrlKey && !event.altKey) || event.metaKey;
    const action = actions[(control ? "ctrl+" : "") + event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action(event);
  }
  addEventListener("keydown", pressed, { signal });
}
