// The tools above the axial view, and the hint below it.

import { assign, h, icon } from "../dom.js";
import { clearSlice, resetSlice, step, whyNotEditable } from "./actions.js";
import { showHelp } from "./shortcuts.js";
import { TOOLS, WINDOWS } from "./view.js";

const SPREADS_MM = [5, 10, 20, 30];

export function toolbar(view) {
  const { draft } = view;
  const refreshers = [];
  /** `state()` gives the properties that follow the view. */
  function live(element, state) {
    refreshers.push(() => assign(element, state()));
    return element;
  }
  const button = (title, onclick, ...content) => h("button", { title, onclick }, content);
  const toggle = (name, title, label) =>
    live(
      button(title, () => view.set({ [name]: !view[name] }), label),
      () => ({ ariaPressed: String(view[name]) }),
    );
  const editing = (element) => live(element, () => ({ disabled: Boolean(whyNotEditable(view)) }));
  function choice(label, options, choose, chosen) {
    const onchange = ({ target }) => {
      choose(target.selectedIndex);
      target.blur();
    };
    const select = h("select", { "aria-label": label, title: label, onchange }, options);
    return live(select, () => ({ selectedIndex: chosen() }));
  }

  const tools = Object.entries(TOOLS).map(([tool, { label, key, hint }]) =>
    live(
      button(`${hint} (${key})`, () => view.set({ tool }), icon(tool), label),
      () => ({
        ariaPressed: String(view.tool === tool),
      }),
    ),
  );
  const spread = choice(
    "How far an edit spreads",
    SPREADS_MM.map((mm) => h("option", {}, `± ${mm} mm`)),
    (i) => view.set({ spreadMm: SPREADS_MM[i], spread: true }),
    () => SPREADS_MM.indexOf(view.spreadMm),
  );
  const windows = choice(
    "Window",
    [WINDOWS.map(({ name }) => h("option", {}, name)), h("option", { hidden: true }, "Custom")],
    (i) => view.set({ window: WINDOWS[i] }),
    () => (WINDOWS.includes(view.window) ? WINDOWS.indexOf(view.window) : WINDOWS.length),
  );
  const bar = h(
    ".toolbar",
    {},
    h(".group", {}, tools),
    h(
      ".group",
      {},
      toggle("spread", "Carry each edit to neighbouring slices (S)", "Spread"),
      spread,
    ),
    h(
      ".group",
      {},
      live(
        button("Undo (Ctrl+Z)", () => step(view, "undo"), icon("undo")),
        () => ({ disabled: !draft.canUndo }),
      ),
      live(
        button("Redo (Ctrl+Y)", () => step(view, "redo"), icon("redo")),
        () => ({ disabled: !draft.canRedo }),
      ),
      editing(
        button(
          "Remove the structure from this slice (Delete)",
          () => clearSlice(view),
          "Clear slice",
        ),
      ),
      editing(
        button("Put this slice back as it was opened (R)", () => resetSlice(view), "Reset slice"),
      ),
    ),
    h(
      ".group.last",
      {},
      toggle("ghost", "Show the original contour, dashed (G)", "Ghost"),
      windows,
    ),
  );
  const hints = h(
    ".hints",
    {},
    live(h("span"), () => ({
      textContent: whyNotEditable(view) || `${view.name}: ${TOOLS[view.tool].hint}`,
    })),
    h("span.quiet.last", {}, "Wheel: slice · Ctrl + wheel: zoom · Right drag: pan"),
    h("button.plain", { title: "Zoom out (−)", onclick: () => view.zoom(0.8) }, "−"),
    h("button.plain", { title: "Zoom in (+)", onclick: () => view.zoom(1.25) }, "+"),
    h("button.plain", { title: "Fit the whole image (F)", onclick: () => view.fit() }, "Fit"),
    h("button.plain", { onclick: showHelp }, "Shortcuts", h("kbd", {}, "?")),
  );

  const refresh = () => refreshers.forEach((refresher) => refresher());
  for (const source of [view, draft]) source.addEventListener("change", refresh);
  refresh();
  return { bar, hints };
}
