// Making elements and wording numbers. Text only ever becomes a text node; the page's policy forbids parsing it as HTML.

const FEW = 3;

export const byId = (id) => document.getElementById(id);

/** `h("td.number", "12")`. Children that are empty or false are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...children.filter(Boolean));
  return element;
}

export const link = (href, text) => Object.assign(h("a", text), { href });
export const button = (text, onclick) => Object.assign(h("button", text), { type: "button", onclick });

/** An element that `fill` follows when it moves among its siblings. */
export function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

/** Changes only what differs, so that focus, a selection and an opened list survive a refresh. */
export function fill(parent, children) {
  const keyOf = (node) => node.dataset?.key;
  const wanted = new Set(children.map(keyOf));
  for (const it of [...parent.children]) if (keyOf(it) && !wanted.has(keyOf(it))) it.remove();
  const known = new Map([...parent.children].filter(keyOf).map((it) => [keyOf(it), it]));
  children.forEach((child, index) => {
    const here = parent.childNodes[index] ?? null;
    const present = keyOf(child) ? known.get(keyOf(child)) : here;
    if (present !== here || !here) parent.insertBefore(present ?? child, here);
    if (present) update(present, child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function update(present, wanted) {
  if (wanted.nodeName === "DETAILS") wanted.open = present.open;
  if (!present.cloneNode().isEqualNode(wanted.cloneNode())) present.replaceWith(wanted);
  else if (present instanceof Element) fill(present, [...wanted.childNodes]);
}

export const write = (element, text) => fill(element, text ? [document.createTextNode(text)] : []);
export const say = (id, text) => write(byId(id), text);

/** Text that a caller or an agent chose: it cannot reorder the text around it, and its controls are spelled out. */
export function foreign(text) {
  return h("bdi", text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`));
}

/** Text in which `backticks` mark code. */
export const prose = (text) => text.split("`").map((piece, at) => (at % 2 ? h("code", foreign(piece)) : foreign(piece)));

/** An element whose size the style sheet takes from `--part`, from 0 to 1. */
export function sized(name, part, ...children) {
  const element = h(name, ...children);
  element.style.setProperty("--part", part.toFixed(4));
  return element;
}

/** A list's first few items, and the rest behind a summary that a touch or a key opens. */
export function few(name, items, noun) {
  const cut = items.length > FEW + 1 ? FEW : items.length;
  const rest = items.slice(cut);
  return h(`div.${name}`, h("ul", ...items.slice(0, cut)), rest.length && h("details", h("summary", counted(rest.length, `more ${noun}`)), h("ul", ...rest)));
}

export const tag = (version) => h(`span.tag.${version === "1.0" ? "v1" : "v0"}`, version);
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const inWords = (reason) => reason[0] + reason.slice(1).toLowerCase().replaceAll("_", " ");

/** Never rounds to none or all: one call in 0.3 is the difference between "yet" and "now". */
export function percent(part, whole) {
  if (!whole) return "–";
  const rounded = Math.round((100 * part) / whole);
  if (rounded === 0 && part > 0) return "<1%";
  return rounded === 100 && part < whole ? ">99%" : `${rounded}%`;
}
