// The patient's banner, and the decision on the whole set: accept or reject.

import { call } from "../api.js";
import { ask, reasonField } from "../dialog.js";
import { assign, fill, h, toast } from "../dom.js";
import { dicomDate, personName } from "../format.js";
import { statusOf } from "./structures.js";

const SAVING = {
  saved: ["All changes saved", "quiet"],
  saving: ["Saving…", "quiet"],
  retrying: ["Not saved yet: the node cannot be reached. Keep this page open.", "warn"],
  refused: ["Not saved", "bad"],
};

async function decide(draft, saver, verdict, more = {}) {
  await draft.inTurn(() => saver.settled());
  const outcome = await call("POST", `${saver.path}/${verdict}`, {
    revision: saver.revision,
    ...more,
  });
  saver.revision = outcome.revision;
  draft.update(outcome);
}

function whereTo({ handover, destinations, send_to: usual }) {
  if (handover) return h("p", {}, "The edited structures go back to the planning system's script.");
  const choice = (name) =>
    h(
      "label.choice",
      {},
      h("input", { type: "checkbox", name, checked: usual.includes(name) }),
      `Send to ${name}`,
    );
  return [
    h("p", {}, "A new structure set is written, marked unapproved, and kept on the node."),
    destinations.map(choice),
  ];
}

function accept({ series, draft }, saver) {
  const groups = new Map();
  for (const structure of draft.structures.values()) {
    const status = statusOf(draft, structure)?.[0] ?? "unchanged";
    groups.set(status, [...(groups.get(status) ?? []), structure.name]);
  }
  const outdated = draft.facts.handover ? "Now out of date" : "Made again from your edits";
  const labels = {
    edited: "Edited",
    new: "New",
    rejected: "Rejected",
    outdated,
    empty: "Empty",
    unchanged: "Unchanged",
  };
  const rows = Object.entries(labels)
    .filter(([status]) => groups.has(status))
    .map(([status, label]) => [h("dt", {}, label), h("dd", {}, groups.get(status).join(", "))]);
  const patient = [
    h("dt", {}, "Patient"),
    h("dd", {}, `${personName(series.patient_name)} (${series.patient_id})`),
  ];
  return ask({
    title: "Accept these contours",
    body: [
      h("dl", {}, patient, rows),
      draft.facts.warnings.map((text) => h("p.notice", {}, text)),
      whereTo(draft.facts),
    ],
    action: "Accept",
    submit: (ticked) => decide(draft, saver, "accept", { send_to: Object.keys(ticked) }),
  });
}

function reject({ draft }, saver) {
  const effect = draft.facts.handover
    ? "Nothing is written back to the planning system."
    : "Nothing more is sent. A set that has already reached the planning system stays there.";
  return ask({
    title: "Reject the whole set",
    body: [h("p", {}, `${effect} The reason is kept for QA.`), reasonField()],
    action: "Reject",
    kind: "danger",
    submit: ({ reason }) => decide(draft, saver, "reject", { reason: reason.trim() }),
  });
}

/** What to say across the top of the page, as [tone, text, ...controls]; null while all is well. */
function announcement(draft, saver) {
  const { state, reason, handover, updated_by: user, send_to: sentTo, result_id: id } = draft.facts;
  const again = (label) => h("button", { onclick: () => location.reload() }, label);
  const back = handover
    ? "You can close this tab."
    : h("a.button", { href: "#/" }, "Back to the worklist");
  if (state === "stale") return ["bad", reason, again("Load the current contours")];
  if (state === "cancelled") return ["bad", `This hand-over has ended. ${reason}`];
  if (state === "compared") return ["busy", reason, h("a.button", { href: "#/qa" }, "Back to QA")];
  if (state === "rejected") {
    const reopen = () => decide(draft, saver, "reopen").catch((error) => toast(error.message));
    return [
      "bad",
      `Rejected by ${user}: ${reason}`,
      back,
      !handover && h("button", { onclick: reopen }, "Reopen"),
    ];
  }
  if (state === "accepted") {
    if (handover) return ["good", `Accepted by ${user}. Go back to the planning system.`, back];
    const sent = sentTo.length ? ` and queued for ${sentTo.join(" and ")}` : ", and sent nowhere";
    return [
      "good",
      `Accepted by ${user}${sent}.`,
      back,
      h("a.button", { href: `api/v1/results/${id}` }, "Download"),
      again("Edit again"),
    ];
  }
  return draft.facts.warnings.length ? ["warn", draft.facts.warnings.join(" ")] : null;
}

export function banner(view, saver) {
  const { series, draft } = view;
  const fact = (label, value) => value && h("span", {}, h("span.quiet", {}, `${label} `), value);
  const saving = h("span", { role: "status" });
  const buttons = [
    h("button", { onclick: () => reject(view, saver) }, "Reject set"),
    h("button.primary", { onclick: () => accept(view, saver) }, "Accept"),
  ];
  const news = h("div", { role: "status" });
  let announced;

  function refresh() {
    const [textContent, className] = SAVING[saver.status];
    assign(saving, { textContent, className });
    const state = JSON.stringify([draft.facts.state, draft.facts.warnings]);
    if (state === announced) return;
    announced = state;
    for (const control of [saving, ...buttons]) control.hidden = !draft.editable;
    const [tone, text, ...controls] = announcement(draft, saver) ?? [];
    fill(news, tone && h(`.announcement.${tone}`, {}, h("span", {}, text), controls));
  }

  for (const source of [draft, saver]) source.addEventListener("change", refresh);
  refresh();
  const facts = [
    fact("ID", series.patient_id),
    fact("Born", dicomDate(series.patient_birth_date)),
    fact(
      "Scan",
      [series.description, dicomDate(series.study_date), series.patient_position]
        .filter(Boolean)
        .join(" · "),
    ),
    fact("Contours", draft.facts.source),
  ];
  const patient = h(".patient", {}, h("h2", {}, personName(series.patient_name)), facts);
  return h(".banner", {}, h(".identity", {}, patient, saving, buttons), news);
}
