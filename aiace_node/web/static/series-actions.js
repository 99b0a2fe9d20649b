// What can be done with a series from the worklist.

import { call } from "./api.js";
import { ask, field, reasonField } from "./dialog.js";
import { h, toast } from "./dom.js";
import { moment, personName } from "./format.js";

const titled = (verb, series) =>
  `${verb}: ${personName(series.patient_name)} (${series.patient_id})`;
const post = (series, action, body) => call("POST", `/series/${series.series_uid}/${action}`, body);

function release(series) {
  return ask({
    title: titled("Release", series),
    body: [h("p.notice", {}, series.reason), reasonField("Why is it safe to go on?")],
    action: "Release",
    submit: (values) => post(series, "release", values),
  });
}

function discard(series) {
  return ask({
    title: titled("Discard", series),
    body: [
      h("p", {}, "The images are deleted from this node, so that they can be sent afresh."),
      reasonField(),
    ],
    action: "Discard",
    kind: "danger",
    submit: (values) => post(series, "discard", values),
  });
}

async function runWithRule(series) {
  const options = (await call("GET", "/rules")).map(({ name, summary }) =>
    h("option", { value: name }, `${name}: ${summary}`),
  );
  return ask({
    title: titled("Run with a rule", series),
    body: [
      field("Rule", h("select", { name: "rule", required: true }, options)),
      h(
        "p.quiet",
        {},
        "The rule runs whether or not it matches, and its result replaces any earlier one.",
      ),
    ],
    action: "Run",
    submit: (values) => post(series, "run", values),
  });
}

/** An administrator's buttons: those that apply in the series' present state. */
export function seriesActions(series, done) {
  const { state } = series;
  const offers = [
    ["Release", release, ["held", "kept"].includes(state) && series.releasable],
    [
      "Retry",
      () => post(series, "retry"),
      ["failed", "unmatched"].includes(state) || (state === "sending" && series.reason),
    ],
    ["Run rule", runWithRule, series.settled && !["queued", "segmenting"].includes(state)],
    ["Discard", discard, ["held", "kept", "failed", "unmatched"].includes(state)],
  ];
  const button = ([label, act]) =>
    h("button", { onclick: () => act(series).then(done, (error) => toast(error.message)) }, label);
  return offers.filter(([, , applies]) => applies).map(button);
}

function resultLines({
  id,
  label,
  state,
  author,
  model_name: model,
  model_version: version,
  deliveries,
}) {
  const delivered = ({ destination, state, sent_at: sentAt, error }) =>
    h("p.quiet", {}, `${destination}: ${state} ${sentAt ? moment(sentAt) : error}`);
  const download =
    state === "current" ? h("a", { href: `api/v1/results/${id}` }, "Download") : state;
  return [
    h("p", {}, `“${label}” by ${author ?? `${model} ${version}`} · `, download),
    deliveries.map(delivered),
  ];
}

export async function showHistory(series) {
  try {
    const {
      results,
      events,
      left_out: leftOut,
    } = await call("GET", `/series/${series.series_uid}/history`);
    const entries = [
      [series.received_at, `Received from ${series.source}`],
      ...results.map((result) => [result.created_at, resultLines(result)]),
      ...events.map(({ at, kind, message, actor }) => [
        at,
        [h("b", {}, kind), actor && ` by ${actor}`, `: ${message}`],
      ]),
    ].sort(([a], [b]) => new Date(a) - new Date(b));
    const rows = entries.map(([at, content]) => [h("dt", {}, moment(at)), h("dd", {}, content)]);
    const notes = [...new Set(leftOut)].map((note) => h("p.quiet", {}, `Left out: ${note}`));
    const body = [
      h("dl", {}, rows),
      notes,
      h("p.quiet", {}, "Series UID", h("code", {}, series.series_uid)),
    ];
    await ask({ title: titled("History", series), body, dismiss: "Close" });
  } catch (error) {
    toast(error.message);
  }
}
