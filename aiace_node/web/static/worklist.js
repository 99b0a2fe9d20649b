// The list of series, kept up to date.

import { call } from "./api.js";
import { fill, h, repeat } from "./dom.js";
import { count, moment, personName } from "./format.js";
import { seriesActions, showHistory } from "./series-actions.js";

const REFRESH_MS = 2000;
const PAGE = 50;
const STATES = {
  receiving: ["Receiving", "busy"],
  queued: ["Queued", "busy"],
  segmenting: ["Segmenting", "busy"],
  sending: ["Sending", "busy"],
  done: ["Done", "good"],
  kept: ["Kept back", "warn"],
  held: ["Held", "warn"],
  unmatched: ["No rule matches", "quiet"],
  failed: ["Failed", "bad"],
  discarded: ["Discarded", "quiet"],
};
const FILTERS = {
  All: [],
  "Needs attention": ["held", "kept", "failed"],
  "In progress": ["receiving", "queued", "segmenting", "sending"],
  Done: ["done"],
  Unmatched: ["unmatched"],
};
const REVIEWS = {
  open: ["Being edited", "busy"],
  accepted: ["Accepted", "good"],
  rejected: ["Rejected", "bad"],
};
const DELIVERY_TONES = { sent: "good", pending: "busy", failed: "bad" };
const COLUMNS = ["Patient", "Scan", "Received", "Rule", "State", "Deliveries", "Review", ""];

const badge = ([label, tone]) => h(`span.badge.${tone}`, {}, label);
const detail = (text, tone = "quiet") => text && h(`p.detail.${tone}`, {}, text);

function row(series, user, refresh) {
  const { review } = series;
  const href = `#/series/${series.series_uid}`;
  const name = personName(series.patient_name);
  const scan = [series.description, count(series.image_count, "image")].filter(Boolean).join(" · ");
  const deliveries = series.deliveries.map(({ destination, state, error }) =>
    h(
      "p",
      { title: error },
      destination,
      " ",
      h(`span.${DELIVERY_TONES[state] ?? "quiet"}`, {}, state),
    ),
  );
  const controls = [
    user.role === "administrator" && seriesActions(series, refresh),
    h("button", { onclick: () => showHistory(series) }, "History"),
    series.viewable && h("a.button.open", { href }, "Open"),
  ];
  const cells = [
    [h(series.viewable ? "a.who" : "span.who", { href }, name), detail(series.patient_id)],
    [series.protocol || h("span.quiet", {}, "No protocol name"), detail(scan)],
    [moment(series.received_at), detail(series.source)],
    [series.rule_name],
    [badge(STATES[series.state])],
    deliveries,
    review ? [badge(REVIEWS[review.state]), detail(review.updated_by)] : [],
    [h(".controls", {}, controls)],
  ];
  const notes = [
    detail(series.reason, "reason"),
    detail(series.warnings.join("  ·  "), "warn"),
    detail(review?.reason && `Rejected: ${review.reason}`, "bad"),
  ];
  return h(
    "tbody",
    {},
    h(
      "tr",
      {},
      cells.map((content) => h("td", {}, content)),
    ),
    notes.some(Boolean) &&
      h("tr.notes", {}, h("td"), h("td", { colSpan: cells.length - 1 }, notes)),
  );
}

export async function showWorklist(page, user, signal) {
  let [filter, offset, asked, shown] = ["All", 0, 0, ""];
  const search = h("input", {
    type: "search",
    placeholder: "Search name, ID or protocol",
    maxLength: 200,
    oninput: () => turnTo(0),
  });
  const filters = Object.keys(FILTERS).map((name) =>
    h("button", { onclick: () => turnTo(0, name) }, name),
  );
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      COLUMNS.map((name) => h("th", {}, name)),
    ),
  );
  const [table, trouble, nothing] = [
    h("table", {}, head),
    h("p.notice", { role: "status" }),
    h(".empty"),
  ];
  const newer = h("button", { onclick: () => turnTo(offset - PAGE) }, "Newer");
  const older = h("button", { onclick: () => turnTo(offset + PAGE) }, "Older");

  function turnTo(start, chosen = filter) {
    [offset, filter] = [start, chosen];
    refresh();
  }

  async function refresh() {
    for (const button of filters) button.ariaPressed = String(button.textContent === filter);
    const query = new URLSearchParams({
      search: search.value.replaceAll(",", " "),
      offset,
      limit: PAGE + 1,
    });
    for (const state of FILTERS[filter]) query.append("state", state);
    const turn = ++asked;
    try {
      const list = await call("GET", `/series?${query}`);
      if (turn === asked) show(list);
    } catch (error) {
      trouble.textContent = `${error.message} This list may be out of date.`;
    }
  }

  function show(list) {
    trouble.textContent = "";
    [newer.hidden, older.hidden, nothing.hidden] = [
      offset === 0,
      list.length <= PAGE,
      list.length > 0,
    ];
    nothing.textContent =
      search.value || filter !== "All"
        ? "No series matches."
        : "No series yet. Send a CT to this node from a configured source, and it appears here.";
    // Rows that are rebuilt lose the focus and any selected text.
    if (JSON.stringify(list) === shown) return;
    shown = JSON.stringify(list);
    fill(
      table,
      head,
      list.slice(0, PAGE).map((series) => row(series, user, refresh)),
    );
  }

  await refresh();
  const top = h(".filters", {}, search, filters);
  fill(page, h(".worklist", {}, top, trouble, table, nothing, h(".filters", {}, newer, older)));
  repeat(refresh, REFRESH_MS, signal);
}
