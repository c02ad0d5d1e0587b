// The list of results: flagged, then not assessed, then not flagged.

import { byId, element, percents } from "./page.js";

const GROUPS = { finding: "Flagged", refused: "Not assessed", clear: "Not flagged" };

export class Worklist {
  items = [];
  current = null;
  #made = 0;
  #pending = false;

  constructor(model, opened) {
    this.model = model;
    this.opened = opened;
  }

  add(result, files) {
    const negative = this.model.negative_class;
    const probabilities = result.probabilities;
    const item = {
      result,
      files,
      group: !probabilities ? "refused" : result.label === negative ? "clear" : "finding",
      suspicion: !probabilities ? 0 : negative === null ? probabilities[result.label] : 1 - probabilities[negative],
      reading: null,
    };
    item.row = element("div", { id: `film-${this.#made++}`, className: `film ${item.group}`, role: "option", title: result.path });
    item.row.onclick = () => this.open(item);
    this.describe(item);
    this.items.push(item);
    if (!this.#pending) setTimeout(() => this.draw(), 100 + this.items.length / 5);
    this.#pending = true;
  }

  describe(item) {
    const { result, files, reading } = item;
    const notes = [result.label ?? result.reason];
    if (files.length > 1) notes.push(`${files.length} slices`);
    if (reading) notes.push(reading.label === result.label ? "✓ agreed" : `corrected to ${reading.label}`);
    const threshold = item.group === "clear" ? this.model.threshold : null;
    item.row.replaceChildren(
      element("span", { className: "name" }, result.path.split("/").slice(-2).join("/")),
      element("b", {}, result.label ? percents(item.suspicion, threshold)[0] : ""),
      element("small", {}, notes.join(" · ")),
    );
  }

  draw() {
    this.#pending = false;
    const rank = (item) => Object.keys(GROUPS).indexOf(item.group);
    this.items.sort((a, b) => rank(a) - rank(b) || b.suspicion - a.suspicion);
    const rows = document.createDocumentFragment();
    for (const [group, title] of Object.entries(GROUPS)) {
      const own = this.items.filter((item) => item.group === group);
      if (own.length) rows.append(element("h2", { role: "presentation" }, `${title} (${own.length})`));
      for (const item of own) rows.append(item.row);
    }
    byId("worklist").replaceChildren(rows);
  }

  open(item) {
    if (this.current) this.current.row.ariaSelected = "false";
    this.current = item;
    if (item) {
      item.row.ariaSelected = "true";
      item.row.scrollIntoView({ block: "nearest" });
    }
    byId("worklist").setAttribute("aria-activedescendant", item?.row.id ?? "");
    this.opened(item);
  }

  step(by) {
    this.draw();
    const next = this.items[this.items.indexOf(this.current) + by];
    if (next) this.open(next);
  }

  clear() {
    this.items = [];
    this.draw();
    this.open(null);
  }
}
