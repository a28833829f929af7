// Making elements. Text goes in as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat().filter((child) => child || child === 0);

/** `kind` is a tag with any classes, as in "p.muted". An attribute such as `onclick` is a listener. */
export function make(kind, attributes, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const paragraph = (...words) => make("p", {}, ...words);
export const remark = (...words) => make("p.muted", {}, ...words);
export const button = (words, onclick, more = {}) =>
  make("button", { onclick, "data-key": words, ...more }, words);

/** Replace an element's content. The focus stays on the control with the same `data-key`, or else nearby. */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const scrolled = parent.querySelector("ul")?.scrollTop;
  parent.replaceChildren(...present(children));
  if (scrolled) parent.querySelector("ul")?.scrollTo(0, scrolled);
  if (!focused) return;
  const controls = [...parent.querySelectorAll("[data-key]:enabled")];
  const heir = controls.find((control) => control.dataset.key === focused.dataset.key) ?? controls[0];
  (heir ?? document.querySelector("#picture [tabindex='0']"))?.focus({ preventScroll: true });
}

/** As `fill`, and hides the element if there is nothing to show. */
export function show(parent, ...children) {
  fill(parent, ...children);
  parent.hidden = !parent.hasChildNodes();
}

/** A row with a bar, which runs `from` and `to` shares of its track. */
export function meter(label, from, to, value, onclick, attributes = {}) {
  const bar = make("i", {});
  Object.assign(bar.style, { left: `${100 * Math.min(from, to)}%`, width: `${100 * Math.abs(to - from)}%` });
  const kind = `button.meter.${from ? "signed" : ""}.${to < from ? "against" : ""}`;
  const parts = [make("span", {}, label), make("span.track", {}, bar), make("span", {}, value)];
  return make("li", {}, make(kind, { onclick, "data-key": label, ...attributes }, parts));
}

/** The first row is the header, and the first `given` columns say what each row is for. */
export function table([header, ...rows], given) {
  const row = (tag) => (cells) =>
    make(
      "tr",
      {},
      cells.map((x, k) => make(k < given ? `${tag}.given` : tag, {}, x)),
    );
  const parts = [make("thead", {}, row("th")(header)), make("tbody", {}, rows.map(row("td")))];
  return make("div.scroller", { tabindex: 0 }, make("table", {}, parts));
}
