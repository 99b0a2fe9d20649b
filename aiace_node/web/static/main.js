// Who is signed in, and which page the address asks for.

import { call, sessionEvents, useSession } from "./api.js";
import { fill, h } from "./dom.js";
import { showEditor } from "./editor/page.js";
import { signIn } from "./signin.js";
import { showWorklist } from "./worklist.js";

const header = document.getElementById("header");
const page = document.getElementById("page");
const HANDOVER_ENDED =
  "This hand-over's session has ended. Run the script in the planning system again.";
let leaving = new AbortController();

function address() {
  const [path, query] = location.hash.slice(1).split("?");
  const [, name = "", id = ""] = path.split("/");
  return { name, id: encodeURIComponent(id), options: new URLSearchParams(query) };
}

async function signOut() {
  await call("DELETE", "/session");
  location.replace(location.pathname);
}

function showHeader(user) {
  const { name } = address();
  const tab = (label, href, current) => h("a", { href, "aria-current": current && "page" }, label);
  fill(
    header,
    h(".brand", {}, h("img", { src: "static/icon.svg", alt: "" }), "AIACE", h("span", {}, "node")),
    name !== "handover" &&
      h("nav", {}, tab("Worklist", "#/", name === ""), tab("QA", "#/qa", name === "qa")),
    h(".user", {}, user.name, h("span.quiet", {}, user.role)),
    name !== "handover" && h("button.plain", { onclick: signOut }, "Sign out"),
  );
}

/** The secret is in the fragment, which reaches no log, and it leaves the history at once. */
async function followLink(link) {
  history.replaceState(null, "", "#/");
  const { opens } = await call("POST", "/session", { link });
  history.replaceState(null, "", opens);
}

async function identify() {
  let notice = "";
  if (location.hash.startsWith("#link=")) {
    await followLink(location.hash.slice("#link=".length)).catch(
      (error) => (notice = error.message),
    );
  }
  if (notice) return signIn(notice);
  const { name, id } = address();
  useSession(name === "handover" ? id : "main");
  try {
    return await call("GET", "/session");
  } catch (error) {
    if (error.status !== 401) throw error;
    if (name === "handover") throw new Error(HANDOVER_ENDED);
    return signIn();
  }
}

async function navigate() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  // Each visit has its own element, so a slow answer cannot put one patient on another's page.
  const view = h(".view", {}, h(".empty", {}, "Loading…"));
  fill(page, view);
  try {
    const user = await identify();
    if (signal.aborted) return;
    showHeader(user);
    const route = address();
    if (route.name === "") await showWorklist(view, user, signal);
    else if (route.name === "qa")
      fill(view, h("iframe", { src: "api/v1/qa/report", title: "QA report" }));
    else await showEditor(view, route, signal);
  } catch (error) {
    const back =
      address().name !== "handover" && h("a", { href: location.pathname }, "Back to the worklist");
    fill(
      view,
      h(".empty", {}, h("h2", {}, "This cannot be opened"), h("p", {}, error.message), back),
    );
  }
}

sessionEvents.addEventListener("signed-out", async () => {
  if (address().name === "handover") return navigate();
  showHeader(await signIn("Your session has ended. Sign in again to carry on."));
});
addEventListener("hashchange", navigate);
navigate();
