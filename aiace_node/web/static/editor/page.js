// Opens a case and puts the editor's parts together.

import { call } from "../api.js";
import { fill, h, repeat, toast } from "../dom.js";
import { Draft } from "./draft.js";
import { Overview } from "./overview.js";
import { followPointer } from "./pointer.js";
import { banner } from "./review.js";
import { Saver } from "./saver.js";
import { followKeys } from "./shortcuts.js";
import { structureList } from "./structures.js";
import { toolbar } from "./toolbar.js";
import { extentOf, View } from "./view.js";
import { Viewport } from "./viewport.js";

const WATCH_MS = 2000;
const REMEMBERED = ["index", "centreMm", "fieldMm", "window"];

function open({ name, id }) {
  if (name === "series") return call("POST", "/drafts", { series_uid: id });
  if (name === "handover") return call("GET", `/drafts/${id}`);
  if (name === "qa-case") return call("GET", `/series/${id}/comparison`);
  throw new Error("There is no page at this address.");
}

/** Starts on the structure asked for, or where this tab left off, or on the first organ. */
function firstView(view, asked, signal) {
  const { structures, facts } = view.draft;
  const drawn = [...structures.values()].filter((one) => one.opened.size);
  const organ =
    drawn.find((one) => !one.locked && !/^(external|body)$/i.test(one.name)) ?? drawn[0];
  const key = `view ${facts.id} ${view.series.version}`;
  const { name: earlier, ...remembered } = JSON.parse(sessionStorage.getItem(key)) ?? {};
  const name = [asked, earlier, organ?.name, ...structures.keys()].find((one) =>
    structures.has(one),
  );
  if (name) view.select(name, true);
  const everything = drawn.flatMap((one) => one.opened.get(view.series.z_mm[view.index]) ?? []);
  if (everything.length) {
    const { centreMm, sizeMm } = extentOf(everything);
    view.set({ centreMm, fieldMm: Math.max(1.2 * sizeMm, 220) });
  }
  if (!asked && remembered.window) view.set(remembered);
  const remember = () => Object.fromEntries(["name", ...REMEMBERED].map((one) => [one, view[one]]));
  addEventListener("pagehide", () => sessionStorage.setItem(key, JSON.stringify(remember())), {
    signal,
  });
}

/** Notices somebody else's change, a changed CT or an ended hand-over before the next click does. */
async function watch(draft, saver) {
  if (!draft.editable || saver.pending) return;
  const { revision } = saver;
  try {
    await call("GET", `${saver.path}/status?revision=${revision}`);
  } catch (error) {
    const ours = saver.pending || saver.revision !== revision || document.querySelector("dialog");
    if (!ours && [404, 409].includes(error.status)) saver.refuse(error.message);
  }
}

export async function showEditor(page, route, signal) {
  const { series, ...opened } = await open(route);
  if (signal.aborted) return;
  const saver = new Saver(opened);
  const draft = new Draft(opened, (change) => saver.add(change));
  const view = new View(series, draft);
  firstView(view, route.options.get("structure"), signal);
  const askedIndex = series.z_mm.findIndex(
    (z) => Math.abs(z - parseFloat(route.options.get("z"))) < 0.2,
  );
  if (askedIndex >= 0) view.set({ index: askedIndex });

  const viewport = new Viewport(view, signal);
  const overview = new Overview(view);
  const { bar, hints } = toolbar(view);
  const side = h("aside", {}, structureList(view), overview.element);
  fill(page, h(".editor", {}, banner(view, saver), side, bar, viewport.element, hints));
  followPointer(viewport);
  followKeys(view, signal);

  saver.addEventListener("change", () => {
    if (saver.status !== "refused") return;
    draft.update({ state: "stale", reason: saver.refusal });
    if (signal.aborted) toast(`Your last changes were not saved. ${saver.refusal}`);
  });
  repeat(() => watch(draft, saver), WATCH_MS, signal);
  await viewport.firstSlice;
  overview.load().catch((error) => toast(error.message));
}
