// The reader's place in a page: how far it and its parts are scrolled, and what has the focus.

const CONTROLS = "a, button, input, select, textarea";

const scrolled = new WeakSet();
let clicked = null;
let loading = null;

addEventListener("scroll", ({ target }) => scrolled.add(target), true);
// A click on a row follows its link without giving it the focus.
addEventListener("click", ({ target }) => (clicked = target.closest("a") ?? clicked), true);
addEventListener("focusin", () => (clicked = null));

// A control that opens another address must show this address's value again on Back.
let addressBefore;
addEventListener("change", () => (addressBefore = location.hash), true);
addEventListener("change", ({ target }) => {
  const isInPlace = history.state !== null;
  if (location.hash === addressBefore || isInPlace) return;
  if (target.options) for (const it of target.options) it.selected = it.defaultSelected;
  else Object.assign(target, { value: target.defaultValue, checked: target.defaultChecked });
});

/** Notes the place in `root`, which is about to be taken off the screen. */
export function placeIn(root) {
  loading?.disconnect();
  const top = scrollY;
  const focused = [clicked, document.activeElement].find((it) => root.contains(it));
  const parts = [...root.querySelectorAll("*")]
    .filter((it) => scrolled.has(it))
    .map((it) => [it, it.scrollLeft, it.scrollTop]);
  return {
    focused,
    restore() {
      for (const [part, x, y] of parts) part.scrollTo(x, y);
      (focused ?? root.parentNode).focus({ preventScroll: true });
      scrollTo(0, top);
    },
  };
}

/** Scrolls to `top` once the page is that long, unless the reader has scrolled by then. */
export function scrollWhenLoaded(root, top) {
  scrollTo(0, 0);
  if (!top) return;
  let reached = 0;
  loading = new ResizeObserver(() => {
    if (scrollY === reached) scrollTo(0, top);
    else loading.disconnect();
    reached = scrollY;
    if (reached >= top) loading.disconnect();
  });
  loading.observe(root);
}

/** Gives the focus to the control in a new page that stands for `old`, or else to the page. */
export function carryFocus(old, root) {
  if (root.contains(document.activeElement)) return;
  const name = (it) => `${it.tagName} ${it.key ?? it.ariaLabel ?? (it.name || it.textContent)}`;
  const twin = old && [...root.querySelectorAll(CONTROLS)].find((it) => name(it) === name(old));
  (twin || root.parentNode).focus({ preventScroll: true });
}
