// The session that an OpenID Connect issuer has given. All tabs share it, and renew it in turn.

/** The console's own path, also for a page in its folder. */
export const CONSOLE = new URL("../..", import.meta.url).pathname;

const KEY = `jobledger sign-on ${CONSOLE}`;
const PATIENCE_MS = 30_000;

export const issued = {
  /** `{ token, refresh_token }`, or null. */
  get: () => JSON.parse(localStorage.getItem(KEY)),
  set: (session) => localStorage.setItem(KEY, JSON.stringify(session)),
  drop: () => localStorage.removeItem(KEY),
  /** Calls back when another tab or window has got a session. */
  watch: (callback) =>
    addEventListener("storage", ({ key, newValue }) => key === KEY && newValue && callback()),
};

/** Takes a step of the flow. Its error has a `status`, which is 0 if the service gave no answer. */
export async function askSignOn(step, body) {
  let response, answer;
  try {
    response = await fetch(`${CONSOLE}v1/sign-on/${step}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    answer = await response.json();
  } catch {
    // Handled below, together with a gateway's own JSON.
  }
  if (answer && response.ok) return answer;
  const { detail = "the service does not answer", status = 0 } = answer?.code ? answer : {};
  throw Object.assign(new Error(detail), { status });
}

let queue = Promise.resolve();

/** The token to use instead of a refused one, or null if the person must sign in again. */
export function renew(refused) {
  // An issuer may end the session if a refresh token is used twice. Plain HTTP has no locks.
  const turn = () => navigator.locks?.request(KEY, () => renewNow(refused)) ?? renewNow(refused);
  return (queue = queue.then(turn, turn));
}

async function renewNow(refused) {
  const { token = null, refresh_token } = issued.get() ?? {};
  if (token !== refused) return token;
  try {
    const renewed = refresh_token && (await askSignOn("renew", { refresh_token }));
    // Unless someone has signed out meanwhile.
    if (renewed && issued.get()) issued.set(renewed);
  } catch (error) {
    if (error.status === 0 || error.status >= 500) throw error;
  }
  if (issued.get()?.token === refused) issued.drop();
  return issued.get()?.token ?? null;
}
