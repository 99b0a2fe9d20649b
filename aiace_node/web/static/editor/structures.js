// The list of structures.

import { fill, h, icon } from "../dom.js";
import { rgb } from "../format.js";
import { addStructure, rejectOrRestore } from "./actions.js";

/** As [label, tone], or null for a structure that nobody has touched and that has contours. */
export function statusOf(draft, structure) {
  if (structure.rejected) return ["rejected", "bad"];
  if (draft.isOutdated(structure)) {
    const { state, handover } = draft.facts;
    return state === "accepted" && !handover ? ["made again", "busy"] : ["outdated", "warn"];
  }
  if (structure.locked) return ["locked", "quiet"];
  if (structure.added) return ["new", "busy"];
  if (structure.edits.size) return ["edited", "busy"];
  return structure.opened.size ? null : ["empty", "warn"];
}

function row(view, structure) {
  const { name, color } = structure;
  const status = statusOf(view.draft, structure);
  const hidden = view.hidden.has(name);
  function toggle() {
    view.hidden[hidden ? "delete" : "add"](name);
    view.set({});
  }
  const remade =
    status?.[0] === "outdated" && !view.draft.facts.handover && "Made again when you accept";
  const remark = structure.rejected || remade || structure.description;
  return h(
    "li",
    { "aria-current": name === view.name },
    h(
      "button.pick",
      { onclick: () => view.select(name, name === view.name) },
      h("span.swatch", { style: { background: rgb(color) } }),
      h("span.name", { title: name }, name),
      status && h(`span.badge.${status[1]}`, {}, status[0]),
    ),
    h(
      "button.plain",
      { title: `${hidden ? "Show" : "Hide"} ${name}`, onclick: toggle },
      icon(hidden ? "hidden" : "shown"),
    ),
    remark &&
      h(structure.made_from.length && !remade ? "p.remark.quiet" : "p.remark.warn", {}, remark),
  );
}

export function structureList(view) {
  const { draft } = view;
  const list = h("ul");
  const add = h("button", { onclick: () => addStructure(view) }, "Add structure");
  const reject = h("button", { onclick: () => rejectOrRestore(view) });
  let shown = "";

  function refresh() {
    const structures = [...draft.structures.values()];
    // Scrolling and clicking change none of this, and so rebuild nothing.
    const rows = structures.map((one) => [
      one.name,
      statusOf(draft, one),
      view.hidden.has(one.name),
    ]);
    const state = JSON.stringify([view.name, draft.editable, rows]);
    if (state === shown) return;
    shown = state;
    const none = h("li.quiet.none", {}, "No contours yet. Add a structure to draw one.");
    fill(list, structures.length ? structures.map((one) => row(view, one)) : none);
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    add.disabled = !draft.editable;
    reject.disabled = !draft.editable || !view.structure || Boolean(view.structure.locked);
    reject.textContent = view.structure?.rejected ? "Restore structure" : "Reject structure";
  }

  for (const source of [view, draft]) source.addEventListener("change", refresh);
  refresh();
  return h(
    "section.structures",
    {},
    h("h3", {}, "Structures"),
    list,
    h(".buttons", {}, add, reject),
  );
}
