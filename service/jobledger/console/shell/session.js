// The token, and what its holder may do.

import { issued, renew } from "./issued.js";

// Several services may share an origin under different prefixes.
const KEY = `jobledger token ${location.pathname}`;
// Local storage has the time of the last sign-out, and each tab's session storage the last that it
// has heeded. So a sign-out also reaches a tab that was asleep, or on another site, at the time.
const SIGN_OUT = `jobledger sign-out ${location.pathname}`;

// The grants for which the pages in memory were built.
let grants = null;

export const session = {
  caller: null,
  needsToken: false,
  /** Why the sign-in is shown to someone who was signed in. */
  reason: null,
  token: null,
  onchange() {},
  /** Called when the pages in memory, and all that was typed in them, must go. */
  onforget() {},

  /** Whether pages that may hold input wait behind the sign-in. */
  hasPages: false,

  admit(caller) {
    if (JSON.stringify(caller.grants) !== grants) this.onforget();
    grants = JSON.stringify(caller.grants);
    Object.assign(this, { caller, reason: null, hasPages: true });
    this.onchange();
  },

  signIn(caller, token, remember) {
    (remember ? localStorage : sessionStorage).setItem(KEY, token);
    this.token = token;
    this.admit(caller);
  },

  /** Takes the session that an issuer has given in another window. */
  takeIssued() {
    Object.assign(this, { token: issued.get().token, needsToken: false });
    this.onchange();
  },

  /** Replaces an issuer's token that the service has refused, and says whether there is a new one. */
  async renew(refused) {
    if (!refused || refused === typedToken()) return false;
    const token = await renew(refused);
    if (token && this.token === refused) this.token = token;
    return Boolean(token && this.token);
  },

  /** Signs out every tab. */
  signOut() {
    issued.drop();
    localStorage.removeItem(KEY);
    localStorage.setItem(SIGN_OUT, Date.now());
    heedSignOut();
    this.onforget();
    this.hasPages = false;
    end(null);
  },

  /** The service has refused the token. The page waits behind the sign-in, with its input. */
  expire() {
    if (this.needsToken && !this.caller) return;
    if (localStorage.getItem(KEY) === this.token) localStorage.removeItem(KEY);
    sessionStorage.removeItem(KEY);
    const kept = this.caller ? " Sign in to go on where you were." : "";
    end((this.caller || this.token) && `The service no longer accepts your sign-in.${kept}`);
  },
};

/** Whether the caller has the scope on at least one job. On which ones, the API's answers say. */
export const may = (scope) => session.caller?.scopes.includes(scope) ?? false;

/** Whether the caller has the scope on every job, as workers, queues and upkeep require. */
export const mayAll = (scope) =>
  session.caller?.grants.some((it) => it.scopes.includes(scope) && it.jobs.includes("*")) ?? false;

function end(reason) {
  Object.assign(session, { caller: null, token: null, needsToken: true, reason });
  session.onchange();
}

/** Drops this tab's token if there has been a sign-out since it last looked, and says whether. */
function heedSignOut() {
  const last = localStorage.getItem(SIGN_OUT);
  if (last === null || last === sessionStorage.getItem(SIGN_OUT)) return false;
  sessionStorage.setItem(SIGN_OUT, last);
  sessionStorage.removeItem(KEY);
  return true;
}

const typedToken = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

heedSignOut();
session.token = typedToken() ?? issued.get()?.token ?? null;

issued.watch(() => session.needsToken && !session.caller && session.takeIssued());

for (const event of ["storage", "pageshow"]) {
  addEventListener(event, () => {
    if (!heedSignOut()) return;
    session.onforget();
    end("You signed out in another tab.");
  });
}
