// A table that can be filtered, sorted, paged and exported, inside a card that has a heading.

import { button, byId, byName, counted, fill, h, keyed, number, write } from "./elements.js";

const compare = (a, b) => (typeof a === "string" ? byName(a, b) : a - b);

function csvField(value) {
  // A spreadsheet would run a caller's text that starts like a formula.
  const text = typeof value === "string" && /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : String(value ?? "");
  return /[",;\r\n\t]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The text that a reader can see in `nodes`, or reach by opening a list in them. */
const textOf = (nodes) => nodes.filter(Boolean).map((it) => (it instanceof Element ? textOf([...it.childNodes]) : (it.data ?? it))).join("\n");

function download(name, records) {
  const lines = [Object.keys(records[0]), ...records.map(Object.values)].map((it) => `${it.map(csvField).join(",")}\r\n`);
  // Without the byte order mark, Excel does not read the file as UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(h("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export class Table {
  #rows = [];
  #found = [];
  #texts = new WeakMap();
  #empty = "";
  #page = 0;
  #options;
  #sort;
  #parts;

  /**
   * A column has a `title`, a `cell(row)` that gives its children, and may have a `style`, a `note` and a `sort(row)`.
   * Numbers sort downward at first. `record(row)` is what is exported. The filter looks only at the cells' text.
   * A column whose cells are slow to build gives that text as a list of strings, with `text(row)`.
   * `choose(rows, choice)` applies the card's radio buttons, which a filter overrides if `searchesAll` is set.
   * `unmatched()` adds to the note that nothing matches. Rows that sort alike stay in the order given.
   */
  constructor(id, options) {
    this.#options = { size: 10, choose: (rows) => rows, unmatched: () => "", ...options };
    const { columns, noun, hint, sorted } = options;
    this.#sort = { column: columns.find((it) => it.title === sorted), reversed: false };
    const parts = (this.#parts = {
      card: byId(id),
      filter: Object.assign(h("input"), { type: "search", placeholder: hint, ariaLabel: `Filter ${noun}s: ${hint}` }),
      save: button("Export CSV", () => this.#found.length && download(`${id}.csv`, this.#found.map(options.record))),
      headings: columns.map((column) => this.#heading(column)),
      body: h("tbody"),
      note: h("p.empty"),
      range: Object.assign(h("span"), { role: "status" }),
      previous: button("Previous", () => this.#turnTo(this.#page - 1)),
      next: button("Next", () => this.#turnTo(this.#page + 1)),
    });
    parts.table = h("table", h("thead", h("tr", ...parts.headings)), parts.body);
    parts.pager = h("div.foot.pager", parts.range, h("span", parts.previous, " ", parts.next));
    parts.card.querySelector(".tools").append(parts.filter, parts.save);
    parts.card.append(parts.table, parts.note, parts.pager);
    parts.card.addEventListener("input", () => this.#turnTo(0));
  }

  /** `empty` is what to say when the card's choice leaves no rows. */
  show(rows, empty) {
    this.#rows = rows;
    this.#empty = empty;
    this.#draw();
  }

  #heading(column) {
    const sort = () => {
      this.#sort = { column, reversed: this.#sort.column === column && !this.#sort.reversed };
      this.#turnTo(0);
    };
    const title = column.sort ? button(column.title, sort) : column.title;
    return Object.assign(h(`th${column.style ?? ""}`, title, column.note && h("span.scope", column.note)), { scope: "col" });
  }

  #turnTo(page) {
    this.#page = page;
    this.#draw();
  }

  #matches(row, words) {
    if (!this.#texts.has(row)) this.#texts.set(row, textOf(this.#options.columns.flatMap((it) => (it.text ?? it.cell)(row))).toLowerCase());
    return words.every((word) => this.#texts.get(row).includes(word));
  }

  #draw() {
    const { columns, noun, size, choose, searchesAll, unmatched, key } = this.#options;
    const { card, filter, save, headings, table, body, note, pager, range, previous, next } = this.#parts;
    const choice = card.querySelector(".choice :checked")?.value;
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const overridden = card.classList.toggle("searching-all", Boolean(searchesAll && words.length));
    const chosen = overridden ? this.#rows : choose(this.#rows, choice);
    const found = (this.#found = chosen.filter((row) => !words.length || this.#matches(row, words)));

    const { column, reversed } = this.#sort;
    const downward = (found.length > 0 && typeof column.sort(found[0]) === "number") !== reversed;
    found.sort((a, b) => compare(column.sort(a), column.sort(b)) * (downward ? -1 : 1));
    headings.forEach((it, at) => (it.ariaSort = columns[at] === column ? (downward ? "descending" : "ascending") : null));

    const page = (this.#page = Math.max(0, Math.min(this.#page, Math.ceil(found.length / size) - 1)));
    const shown = found.slice(page * size, (page + 1) * size);
    fill(body, shown.map((row) => keyed(key(row), h("tr", ...columns.map((it) => cell(it, row))))));
    table.hidden = !found.length;
    note.hidden = found.length > 0;
    write(note, words.length && (chosen.length || overridden) ? `No ${noun} matches. ${unmatched()}`.trim() : this.#empty);
    pager.hidden = found.length <= size;
    write(range, `${number(page * size + 1)}–${number(page * size + shown.length)} of ${counted(found.length, noun)}`);
    // Not `disabled`, which would drop the keyboard's focus at the last page.
    previous.ariaDisabled = page === 0;
    next.ariaDisabled = (page + 1) * size >= found.length;
    save.ariaDisabled = !found.length;
  }
}

function cell(column, row) {
  const element = h(`td${column.style ?? ""}`, ...column.cell(row));
  // A narrow window has no columns, so each cell shows its own heading.
  element.dataset.heading = column.note ? `${column.title}, ${column.note}` : column.title;
  return element;
}
