// Signing in with a token.

import { call } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";

let asking = null;

/** Covers the page instead of replacing it, so that unsaved edits outlive an expired session. */
export function signIn(notice = "") {
  asking ??= ask({
    title: "Sign in to AIACE node",
    body: [
      notice && h("p.notice", {}, notice),
      field(
        "Token",
        h("input", { name: "token", type: "password", autocomplete: "off", required: true }),
      ),
      h(
        "p.quiet",
        {},
        "No token yet? The node's administrator makes one with ",
        h("code", {}, "aiace-node token create NAME --config FILE"),
      ),
    ],
    action: "Sign in",
    dismiss: null,
    submit: ({ token }) => call("POST", "/session", { token: token.trim() }),
  }).finally(() => (asking = null));
  return asking;
}
