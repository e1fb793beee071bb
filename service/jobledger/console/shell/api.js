// Calls to the public API.

import { search } from "./address.js";
import { parseAnswer } from "./json.js";
import { watch } from "./late.js";
import { session } from "./session.js";

// Longer than any long poll or prune, so only a dead connection reaches it.
const PATIENCE_MS = 60_000;

export class Problem extends Error {
  constructor({ status = 0, code = "", detail, errors = [], run_id = null, guard = null }) {
    super(detail);
    Object.assign(this, { status, code, errors, guard, runId: run_id });
  }

  /** Whether the same request may fare better later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** Without a `signal`, a request goes on when its page is left, and its answer is late. */
export function call(method, path, options = {}) {
  const answer = send(method, path, options);
  return options.signal ? answer : watch(answer);
}

async function send(method, path, options, mayRenew = true) {
  const { query = {}, body, signal, token, key } = options;
  const headers = {};
  const secret = token ?? session.token;
  if (secret) headers.Authorization = `Bearer ${secret}`;
  if (key) headers["Idempotency-Key"] = key;
  if (body) headers["Content-Type"] = "application/json";
  const lost = (what) => {
    const doubt = method === "GET" || body?.dry_run ? "" : " The request may have been carried out.";
    return new Problem({ detail: what + doubt });
  };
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
    throw lost("The service does not answer.");
  }
  signal?.throwIfAborted();
  if (response.status === 204) return null;
  // A gateway's own errors may be JSON too, but only the service's are problem documents.
  const type = response.ok ? "application/json" : "application/problem+json";
  if (!response.headers.get("Content-Type")?.startsWith(type)) {
    throw lost(`A proxy answered with status ${response.status}, not the service.`);
  }
  const answer = parseAnswer(text);
  if (response.ok) return answer;
  if (response.status === 401 && token === undefined) {
    const renewed = mayRenew && (await session.renew(secret).catch(asProblem));
    if (renewed) return send(method, path, options, false);
    if (secret === session.token) session.expire();
  }
  throw new Problem({ detail: `Status ${response.status}.`, ...answer, status: response.status });
}

function asProblem({ status, message }) {
  throw new Problem({ status, detail: `Your sign-in could not be renewed: ${message}.` });
}

const unanswered = new Map();

/** Called when a page is left: the same values sent later are meant as a new run. */
export const forgetUnanswered = () => unanswered.clear();

/** Starts a run. Trying again on the same page after a lost answer gives the same run. */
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
    // A 401 does not tell what became of an earlier try.
    if (!problem.passing && problem.status !== 401) unanswered.delete(request);
    throw problem;
  }
}

export const runPath = (id, tail = "") => `v1/runs/${encodeURIComponent(id)}${tail}`;
