// The panel with the open film's result, and the reader's answer to it.

import { byId, element, percents } from "./page.js";
import { goToSlice } from "./viewer.js";

/** `answer` is called with the class that the reader picks. */
export function showResult(item, model, answer) {
  byId("result").hidden = !item;
  if (!item) return;
  const { result, reading } = item;
  Object.assign(byId("predicted"), { className: item.group, textContent: result.label ?? "not assessed" });
  byId("reason").textContent = result.label ? "" : `${result.reason.replace(/\.$/, "")}. This is not a negative result.`;
  byId("impression").textContent = result.impression ?? "";
  byId("scored").hidden = !result.label;
  const shown = !result.label ? [] : model.threshold === null ? model.classes : model.classes.slice(1);
  byId("probabilities").replaceChildren(...shown.map((name) => probabilityBar(name, item, model)));
  byId("top-slices").replaceChildren(
    ...(result.slices ? [element("span", {}, "Most suspicious slices")] : []),
    ...(result.slices ?? []).map(({ number }) => element("button", { onclick: () => goToSlice(number) }, number)),
  );
  // Kept from film to film, so that the keyboard's focus is too.
  if (!byId("answers").children.length) {
    byId("answers").append(...model.classes.map((name) => element("button", { onclick: () => answer(name) })));
  }
  model.classes.forEach((name, place) => {
    const button = byId("answers").children[place];
    const agrees = name === result.label;
    button.ariaPressed = String(reading?.label === name);
    button.replaceChildren(
      `${agrees ? "Agree:" : "Correct to"} ${name}`,
      element("kbd", {}, agrees ? "A" : place < 9 ? place + 1 : ""),
    );
  });
  byId("given").textContent = reading ? `Saved as ${reading.label}, with its pixels.` : "";
  byId("withdraw").hidden = !reading;
}

function probabilityBar(name, { result, group }, { threshold, negative_class }) {
  const [probability, cutoff] = percents(result.probabilities[name], threshold);
  const rule = negative_class === null ? `Predicted from ${cutoff}` : `Flagged from ${cutoff}`;
  const [fill, mark] = [element("i"), element("u", { hidden: threshold === null })];
  fill.style.width = `${100 * result.probabilities[name]}%`;
  mark.style.left = `${100 * threshold}%`;
  return element(
    "div",
    { className: `probability ${name === result.label ? group : ""}` },
    element("span", {}, `Probability of ${name}`),
    element("b", {}, probability),
    element("div", { className: "bar" }, fill, mark),
    element("small", {}, threshold === null ? "" : rule),
  );
}
