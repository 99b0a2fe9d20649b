// Elements are built here and nowhere else. Strings become text nodes, never markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("button.primary", {onclick}, "Save")`. Names with a dash are attributes; the rest, properties. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else element[name] = value;
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Sets only the properties that differ, since even an equal value makes the browser repaint. */
export function assign(element, properties) {
  for (const [name, value] of Object.entries(properties))
    if (element[name] !== value) element[name] = value;
}

const ICONS = {
  boundary: "M3 15C4 7 9 4 17 4M11.5 8.5l6 3-2.6 1.2-1.2 2.6z",
  inside: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14M10 7v6M7 10h6",
  outside: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14M7 10h6",
  hand: "M2 15c5 0 4-7 8-7s3 7 8 7M10 6V2M8 4l2-2 2 2",
  pan: "M10 2v16M2 10h16M8 4l2-2 2 2M8 16l2 2 2-2M4 8l-2 2 2 2M16 8l2 2-2 2",
  undo: "M7 4 3 8l4 4M3 8h9a4 4 0 0 1 0 8H9",
  redo: "m13 4 4 4-4 4M17 8H8a4 4 0 0 0 0 8h3",
  shown: "M2 10c4-7 12-7 16 0-4 7-12 7-16 0M10 8a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
  hidden: "M2 10c4-7 12-7 16 0-4 7-12 7-16 0M4 16 16 4",
};

export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 20 20");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function toast(message) {
  const note = h(".toast", {}, message);
  fill(document.getElementById("toasts"), note);
  setTimeout(() => note.remove(), 6000);
}

/** Runs `task` after every pause, while the tab is in view, until `signal` is aborted. */
export async function repeat(task, pauseMs, signal) {
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    if (signal.aborted) return;
    if (!document.hidden) await task();
  }
}
