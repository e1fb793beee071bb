// Tells whether an answer is late: its page was left, or its dialog closed, while it was under way.
//
// The code that awaits a late answer still runs, since the request was carried out. But it cannot
// take over what is shown by now: `go` only offers its page, and no dialog opens.

import { h } from "../parts/dom.js";
import { toast } from "../parts/toasts.js";

let moves = 0;
let late = false;

/** Makes every request that is under way a late one. */
export const moveOn = () => moves++;

/** Whether the code that is running was resumed by a late answer. */
export const isLate = () => late;

export function watch(answer) {
  // A request that follows from a late answer is late too.
  const sent = late ? null : moves;
  return answer.finally(() => {
    late = sent !== moves;
    // All that awaits the answer runs before any timer.
    if (late) setTimeout(() => (late = false));
  });
}

export const offer = (address) =>
  toast("Your earlier request went through. ", h("a", { href: address }, "See the result"));
