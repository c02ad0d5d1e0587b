// The dialog that lists, exports and deletes feedback.

import { ask, request } from "./api.js";
import { byId, element, reporting } from "./page.js";

let deleted = () => {};

/** `listener` hears the key of what was deleted, which is "all" for everything. */
export const onDeleted = (listener) => (deleted = listener);

export const erase = reporting(async (key) => {
  await ask(`feedback/${key}`, "DELETE");
  deleted(key);
  await refresh();
});

export async function refresh() {
  const entries = await ask("feedback");
  byId("feedback-count").textContent = entries.length;
  byId("entries").replaceChildren(...entries.reverse().map((entry) => {
    const button = element("button", { onclick: () => erase(entry.id) }, "Delete");
    const cells = [entry.time.slice(0, 16).replace("T", " "), entry.label, entry.model_label, button];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  }));
}

byId("show-feedback").onclick = reporting(async () => {
  await refresh();
  byId("feedback").showModal();
  byId("export").focus();
});
byId("delete-all").onclick = () => confirm("Delete all feedback and its films, for good?") && erase("all");
byId("export").onclick = reporting(async () => {
  const href = URL.createObjectURL(await (await request("feedback/export")).blob());
  element("a", { href, download: "feedback.zip" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
});
