// Calls to the public API.

import { search } from "./address.js";
import { parseAnswer } from "./json.js";
import { session } from "./session.js";

// Longer than any long poll or prune, so only a dead connection reaches it.
const PATIENCE_MS = 60_000;

export class Problem extends Error {
  constructor({ status = 0, code = "", detail, errors = [], run_id = null }) {
    super(detail);
    Object.assign(this, { status, code, errors, runId: run_id });
  }

  /** Whether the same request may fare better later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export async function call(method, path, { query = {}, body, signal, token, key } = {}) {
  const headers = {};
  const secret = token ?? session.token;
  if (secret) headers.Authorization = `Bearer ${secret}`;
  if (key) headers["Idempotency-Key"] = key;
  if (body) headers["Content-Type"] = "application/json";
  let response, text;
  try {
    response = await fetch(path + search(query), {
      method,
      headers,
      body: JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), ...(signal ? [signal] : [])]),
    });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new Problem({ detail: "The service does not answer." });
  }
  if (response.status === 204) return null;
  if (!/^application\/(problem\+)?json/.test(response.headers.get("Content-Type"))) {
    throw new Problem({
      detail: `A proxy answered with status ${response.status}, not the service.`,
    });
  }
  const answer = parseAnswer(text);
  if (response.ok) return answer;
  if (response.status === 401 && token === undefined) session.signOut();
  throw new Problem({ detail: `Status ${response.status}.`, ...answer, status: response.status });
}

const unanswered = new Map();

/** Starts a run. Trying again after a lost answer gives the same run, not a second one. */
export async function start(path, body) {
  const request = path + JSON.stringify(body);
  if (!unanswered.has(request)) {
    unanswered.set(request, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  }
  try {
    const run = await call("POST", path, { body, key: unanswered.get(request) });
    unanswered.delete(request);
    return run;
  } catch (problem) {
    if (!problem.passing) unanswered.delete(request);
    throw problem;
  }
}

export const runPath = (id, tail = "") => `v1/runs/${encodeURIComponent(id)}${tail}`;
