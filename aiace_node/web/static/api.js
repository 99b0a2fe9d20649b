// Calls to the node's API.

export class ApiError extends Error {
  /** `status` is 0 when the node did not answer. */
  constructor(status, message, field = "") {
    super(message);
    this.status = status;
    this.field = field;
  }
}

/** Announces "signed-out" when the node no longer knows this browser. */
export const sessionEvents = new EventTarget();

let session = "main";

/** Each hand-over has a session of its own, so that several can be open in one browser. */
export function useSession(name) {
  session = name;
}

async function send(method, path, body, read) {
  // Another site cannot set this header, which is what makes the cookie safe to act on.
  const headers = { "X-AIACE-Session": session };
  if (body !== undefined) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(`api/v1${path}`, { method, headers, body: JSON.stringify(body) });
    if (response.ok) return response.status === 204 ? null : await read(response);
  } catch {
    throw new ApiError(0, "The node cannot be reached.");
  }
  if (response.status === 401 && !path.startsWith("/session")) {
    sessionEvents.dispatchEvent(new Event("signed-out"));
  }
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `The node answered with status ${response.status}.`;
  throw new ApiError(response.status, message, problem.field);
}

export const call = (method, path, body) => send(method, path, body, (answer) => answer.json());

export async function hounsfieldUnits(path) {
  return new Int16Array(await send("GET", path, undefined, (answer) => answer.arrayBuffer()));
}
