// From chosen or dropped files to results.

import { upload } from "./api.js";

const AT_ONCE = 4;

export const chosenFiles = (list) =>
  [...list].map((blob) => ({ blob, name: blob.webkitRelativePath || blob.name }));

export async function droppedFiles(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.length) return chosenFiles(transfer.files);
  const files = [];
  for (const entry of entries) {
    if (entry.isFile) {
      const blob = await new Promise((...ends) => entry.file(...ends));
      files.push({ blob, name: entry.fullPath.slice(1) });
      continue;
    }
    // A folder gives its entries a hundred at a time.
    const reader = entry.createReader();
    for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
      entries.push(...some);
    }
  }
  return files;
}

/** Calls `found` with each result and its files, and `done` with a count of files and of strays. */
export async function score(files, limit, found, done) {
  const series = new Map();

  async function send(path, own) {
    let results;
    try {
      if (own.reduce((size, file) => size + file.blob.size, 0) > limit) {
        throw new Error(`past the upload limit of ${limit / 2 ** 20} MiB`);
      }
      results = await upload(path, own);
    } catch (error) {
      results = [{ path: own[0].name, status: "error", reason: error.message, files: [...own.keys()] }];
    }
    if (results[0] && "series" in results[0]) {
      if (!series.has(results[0].series)) series.set(results[0].series, []);
      series.get(results[0].series).push(own[0]);
      return;
    }
    for (const result of results) found(result, result.files.map((place) => own[place]));
    done(own.length, results.length ? 0 : own.length);
  }

  const queue = files.values();
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (const file of queue) await send("batch?defer_ct=true", [file]);
  }));
  for (const own of series.values()) await send("batch", own);
}
