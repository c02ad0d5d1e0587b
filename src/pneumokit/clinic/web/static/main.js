// Ties the worklist, the viewer and the result together, by mouse and by keyboard.

import { ask, upload } from "./api.js";
import { chosenFiles, droppedFiles, score } from "./intake.js";
import { byId, percent, reporting } from "./page.js";
import { erase, onDeleted, refresh } from "./records.js";
import { showResult } from "./result.js";
import * as viewer from "./viewer.js";
import { Worklist } from "./worklist.js";

const model = await ask("model");
const invitation = [...byId("empty").childNodes];
const worklist = new Worklist(model, reporting(open));
let tally = { total: 0, done: 0, skipped: 0 };
let onScreen = null;

async function open(item) {
  // The last film must never stand beside this one's result.
  onScreen = null;
  viewer.show([]);
  showResult(item, model, answer);
  byId("corner-left").textContent = item?.result.path ?? "";
  byId("empty").replaceChildren(...(item ? [] : invitation));
  if (!item) return;
  const view = item.result.status === "error" ? { frames: [] } : await upload("view", item.files, { item: item.result.item });
  // Sent without its study, a slice that was not assessed may come back with a score.
  if (!item.result.label) view.frames = view.frames.map(({ heat, probabilities, ...frame }) => frame);
  const frames = await viewer.decode(view.frames);
  if (item !== worklist.current) return;
  const finding = model.threshold === null ? item.result.label : model.classes[1];
  viewer.show(frames, ({ number, probabilities }) => {
    const probability = probabilities ? `, ${percent(probabilities[finding])} ${finding}` : "";
    return number ? `Slice ${number} of ${view.slice_count}${probability}` : "";
  });
  if (item.result.slices) viewer.goToSlice(item.result.slices[0].number);
  byId("empty").textContent = frames.length ? "" : "There is no image to show.";
  onScreen = item;
  setReading(item, view.feedback);
}

function setReading(item, reading) {
  item.reading = reading;
  worklist.describe(item);
  if (item === worklist.current) showResult(item, model, answer);
}

const answer = reporting(async (label) => {
  const item = onScreen;
  if (!label || !item?.result.label) return;
  setReading(item, await upload("feedback", item.files, { label, item: item.result.item }));
  await refresh();
});

const take = reporting(async (files) => {
  const own = tally;
  const count = (done, skipped) => {
    own.done += done;
    own.skipped += skipped;
    if (own !== tally) return;
    const state = own.done < own.total ? `Scoring: ${own.done} of ${own.total} files.` : `Results: ${worklist.items.length}.`;
    byId("progress").textContent = state + (own.skipped ? ` Skipped as not films: ${own.skipped}.` : "");
  };
  own.total += files.length;
  count(0, 0);
  await score(files, model, (...found) => own === tally && worklist.add(...found), count);
  if (!worklist.current) worklist.step(1);
});

const KEYS = {
  ArrowDown: () => worklist.step(1),
  ArrowUp: () => worklist.step(-1),
  j: () => worklist.step(1),
  k: () => worklist.step(-1),
  ArrowRight: () => viewer.nudge("slice", 1),
  ArrowLeft: () => viewer.nudge("slice", -1),
  "Shift ArrowDown": () => viewer.move(0, -40),
  "Shift ArrowUp": () => viewer.move(0, 40),
  "Shift ArrowRight": () => viewer.move(-40, 0),
  "Shift ArrowLeft": () => viewer.move(40, 0),
  "+": () => viewer.magnify(1.25),
  "=": () => viewer.magnify(1.25),
  "-": () => viewer.magnify(0.8),
  "[": () => viewer.nudge("width", -15),
  "]": () => viewer.nudge("width", 15),
  ",": () => viewer.nudge("level", -5),
  ".": () => viewer.nudge("level", 5),
  h: viewer.toggleHeat,
  r: viewer.reset,
  a: () => answer(onScreen?.result.label),
  o: () => byId("files").click(),
  "?": () => byId("keys").showModal(),
  ...Object.fromEntries(model.classes.map((name, place) => [place + 1, () => answer(name)])),
};

document.onkeydown = (event) => {
  const arrow = event.key.startsWith("Arrow");
  const taken = event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]");
  if (taken || (event.target.type === "range" && /Left|Right/.test(event.key))) return;
  const action = KEYS[arrow ? (event.shiftKey ? "Shift " : "") + event.key : event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = reporting(async (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  await take(await droppedFiles(event.dataTransfer));
});
for (const id of ["files", "folder"]) {
  byId(`add-${id}`).onclick = () => byId(id).click();
  byId(id).onchange = () => {
    take(chosenFiles(byId(id).files));
    byId(id).value = "";
  };
}
byId("clear").onclick = () => {
  tally = { total: 0, done: 0, skipped: 0 };
  byId("progress").textContent = "";
  worklist.clear();
};
byId("show-keys").onclick = KEYS["?"];
byId("withdraw").onclick = () => erase(worklist.current.reading.id);
onDeleted((key) => {
  for (const item of worklist.items) if (item.reading && [item.reading.id, "all"].includes(key)) setReading(item, null);
});
byId("notice").textContent = model.notice;
byId("model").textContent = `Model: ${model.name}, for ${model.modalities.join(" and ")}\nSHA-256: ${model.sha256.slice(0, 16)}`;
if (model.signed_in) await refresh();
