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

/** Calls `found(result, files)` for each result, and `done(files, skipped)` with counts after each upload. */
export async function score(files, limits, found, done) {
  const studies = new Map();

  async function send(own, defer_ct) {
    let results;
    try {
      const bytes = own.reduce((size, file) => size + file.blob.size, 0);
      if (own.length > limits.max_files || bytes > limits.max_upload) {
        const advice = own.length > 1 ? "; a CT study is scored only whole, so add one series at a time or use pneumokit predict" : "";
        throw new Error(`past the upload limit of ${limits.max_upload / 2 ** 20} MiB or ${limits.max_files} files${advice}`);
      }
      results = await upload("batch", own, { defer_ct });
    } catch (error) {
      results = [{ path: own[0].name, status: "error", reason: error.message, files: [...own.keys()] }];
    }
    if (results[0] && "study" in results[0]) {
      const { study, slice_count } = results[0];
      const known = studies.get(study) ?? { files: [], slices: 0 };
      known.files.push(own[0]);
      known.slices += slice_count;
      studies.set(study, known);
      return;
    }
    for (const result of results) found(result, result.files.map((place) => own[place]));
    done(own.length, own.length - new Set(results.flatMap((result) => result.files)).size);
  }

  const queue = files.values();
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (const file of queue) await send([file], true);
  }));
  // UIDs cannot show where a series ends: some anonymisers give each slice its own series, or even
  // its own study. So a study is never split, and the studies of one slice go together.
  const loneSlices = [];
  for (const study of studies.values()) {
    if (study.slices > 1) await send(study.files, false);
    else loneSlices.push(...study.files);
  }
  if (loneSlices.length) await send(loneSlices, false);
}
