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
export async function score(files, limits, found, done) {
  const studies = new Map();
  const fits = (own) =>
    own.length <= limits.max_files && own.reduce((size, file) => size + file.blob.size, 0) <= limits.max_upload;

  async function send(own, defer_ct) {
    let results;
    try {
      if (!fits(own)) throw new Error(`past the upload limit of ${limits.max_upload / 2 ** 20} MiB or ${limits.max_files} files`);
      results = await upload("batch", own, { defer_ct });
    } catch (error) {
      results = [{ path: own[0].name, status: "error", reason: error.message, files: [...own.keys()] }];
    }
    if (results[0] && "study" in results[0]) {
      const { study, series } = results[0];
      const known = studies.get(study) ?? studies.set(study, new Map()).get(study);
      (known.get(series) ?? known.set(series, []).get(series)).push(own[0]);
      return;
    }
    for (const result of results) found(result, result.files.map((place) => own[place]));
    done(own.length, own.length - new Set(results.flatMap((result) => result.files)).size);
  }

  const queue = files.values();
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (const file of queue) await send([file], true);
  }));
  // Only beside the rest of its study can the server tell what a lone slice is.
  for (const study of studies.values()) {
    const series = [...study.values()];
    for (const own of fits(series.flat()) ? [series.flat()] : inParts(series)) await send(own, false);
  }
}

/** A study that is too large for one upload: each series alone, and lone slices with the shortest. */
function inParts(series) {
  const [shortest = [], ...rest] = series.filter((own) => own.length > 1).sort((a, b) => a.length - b.length);
  return [[...shortest, ...series.filter((own) => own.length === 1).flat()], ...rest];
}
