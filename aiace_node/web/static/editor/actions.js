// Edits made with a button or a key.

import { ask, field, reasonField } from "../dialog.js";
import { h, toast } from "../dom.js";
import { contoursAt } from "./draft.js";

const NEW_COLORS = ["#ff5fa2", "#4cc9d6", "#ffb000", "#9d8cff", "#8be04e", "#ff7043"];

/** Empty where the selected structure can be edited. */
export function whyNotEditable(view) {
  const { structure } = view;
  if (!view.draft.editable) return "This case is shown read-only.";
  if (!structure) return "Add or select a structure first.";
  if (structure.locked) return `${structure.name} is locked.`;
  if (structure.rejected) return `${structure.name} is rejected. Restore it to edit it.`;
  if (view.hidden.has(structure.name) || !view.outlines)
    return `${structure.name} is hidden. Show it to edit it.`;
  return "";
}

function changeSlice(view, describe) {
  const refusal = whyNotEditable(view);
  if (refusal) return toast(refusal);
  const { draft, structure } = view;
  const z = view.series.z_mm[view.index];
  draft.inTurn(() => {
    const slice = describe(structure, z);
    if (slice) draft.commit({ name: structure.name, slices: [slice] });
  });
}

export function clearSlice(view) {
  changeSlice(
    view,
    (structure, z) => contoursAt(structure, z).length && { z, contours: [], pinned: true },
  );
}

export function resetSlice(view) {
  changeSlice(view, (structure, z) => structure.edits.has(z) && { z, contours: null });
}

/** `direction` is "undo" or "redo". What it changed is brought into view, so that it is never unseen. */
export async function step(view, direction) {
  const { draft, series } = view;
  const change = await draft.inTurn(() => draft[direction]());
  if (!change) return;
  const indices = (change.slices ?? [])
    .map(({ z }) => series.z_mm.indexOf(z))
    .sort((a, b) => a - b);
  const index =
    !indices.length || indices.includes(view.index) ? view.index : indices[indices.length >> 1];
  view.set({ index, name: draft.structures.has(change.name) ? change.name : null });
}

export function addStructure(view) {
  const { draft } = view;
  const color = NEW_COLORS[draft.structures.size % NEW_COLORS.length];
  const nameInput = h("input", {
    name: "name",
    required: true,
    maxLength: 16,
    autocomplete: "off",
  });
  return ask({
    title: "Add a structure",
    body: [
      field("Name (up to 16 characters)", nameInput),
      field("Colour", h("input", { name: "color", type: "color", value: color })),
      h("p.quiet", {}, "Then click inside it, or on its boundary, to start a contour on a slice."),
    ],
    action: "Add",
    async submit(values) {
      const name = values.name.trim();
      if (!/^[ -[\]-~]+$/.test(name))
        throw new Error("Use plain letters, digits and punctuation, without \\.");
      const taken = [...draft.structures.keys()].find(
        (other) => other.toLowerCase() === name.toLowerCase(),
      );
      if (taken) throw new Error(`There is already a structure called ${taken}.`);
      const channels = [1, 3, 5].map((at) => parseInt(values.color.slice(at, at + 2), 16));
      await draft.inTurn(() => draft.commit({ name, color: channels }));
      view.set({ name, tool: "inside" });
    },
  });
}

export function rejectOrRestore(view) {
  const { draft, structure } = view;
  const mark = (rejected) => draft.inTurn(() => draft.commit({ name: structure.name, rejected }));
  if (structure.rejected) return mark("");
  return ask({
    title: `Reject ${structure.name}`,
    body: [
      h("p", {}, "Its contours are left out of the accepted set. The reason is kept for QA."),
      reasonField(),
    ],
    action: "Reject",
    kind: "danger",
    submit: ({ reason }) => mark(reason.trim()),
  });
}
