// The token, and what its holder may do.

// Several services may share an origin under different prefixes.
const KEY = `jobledger token ${location.pathname}`;

export const session = {
  caller: null,
  needsToken: false,
  token: sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  onchange() {},

  admit(caller) {
    this.caller = caller;
    this.onchange();
  },

  signIn(caller, token, remember) {
    (remember ? localStorage : sessionStorage).setItem(KEY, token);
    this.token = token;
    this.admit(caller);
  },

  signOut() {
    sessionStorage.removeItem(KEY);
    localStorage.removeItem(KEY);
    Object.assign(this, { caller: null, token: null, needsToken: true });
    this.onchange();
  },
};

export const may = (scope) => session.caller.scopes.includes(scope);
