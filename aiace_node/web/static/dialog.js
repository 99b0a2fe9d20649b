// Modal forms.

import { h } from "./dom.js";

/**
 * Shows a form and resolves to what `submit(values)` returned, or to undefined if it was dismissed.
 * Where `submit` fails, the form stays open with the cause, so that nothing has to be typed twice.
 */
export function ask({
  title,
  body,
  action,
  submit = () => true,
  kind = "primary",
  dismiss = "Cancel",
}) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = action && h(`button.${kind}`, { type: "submit" }, action);
  const cancel = dismiss && h("button", { type: "button", onclick: () => dialog.close() }, dismiss);
  const form = h("form", {}, h("h2", {}, title), body, problem, h(".actions", {}, cancel, confirm));
  const dialog = h(dismiss ? "dialog" : "dialog.covering", { "aria-label": title }, form);
  let outcome;
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      outcome = (await submit(Object.fromEntries(new FormData(form)))) ?? true;
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  };
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (!dismiss && outcome === undefined) return dialog.showModal();
      dialog.remove();
      resolve(outcome);
    };
  });
}

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

export function reasonField(label = "Reason") {
  const properties = { name: "reason", required: true, maxLength: 500, pattern: ".*\\S.*" };
  return field(label, h("input", { ...properties, autocomplete: "off" }));
}
