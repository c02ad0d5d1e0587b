// Calls to the server, which ask for its token and wait out an overload.

import { byId } from "./page.js";

const TRIES = 60;
let signingIn = null;

// The printed link ends in the token. It is taken out of the address bar, where others could read it.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.token = token;
  history.replaceState(null, "", location.pathname + location.search);
}
takeToken();
addEventListener("hashchange", takeToken);

function signIn() {
  signingIn ??= new Promise((resolve) => {
    byId("login").addEventListener("close", () => {
      sessionStorage.token = byId("token").value.replace(/^http.*#token=|[^!-~]/g, "");
      byId("token").value = "";
      signingIn = null;
      resolve();
    }, { once: true });
    byId("login").showModal();
  });
  return signingIn;
}

export async function request(path, method = "GET", body = undefined) {
  for (let tries = 1; ; tries++) {
    const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
    const response = await fetch(`api/${path}`, { method, body, headers }).catch(() => {
      throw new Error("the server cannot be reached, or the file cannot be read");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      await signIn();
      if (!sessionStorage.token && path.startsWith("feedback")) throw new Error("Feedback needs the token.");
    } else if (response.status === 503 && tries < TRIES) await new Promise((go) => setTimeout(go, 1000));
    else throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  }
}

export const ask = async (...call) => (await request(...call)).json();

/** Files are objects with a `name`, which may have folders in it, and a `blob`. */
export function upload(path, files, query = {}) {
  const form = new FormData();
  for (const file of files) form.append("file", file.blob, file.name);
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return ask(`${path}?${new URLSearchParams(given)}`, "POST", form);
}
