// Calls to the server, which ask for its token and wait out an overload.

import { byId } from "./page.js";

const TRIES = 60;
let signingIn = null;

function signIn() {
  signingIn ??= new Promise((resolve) => {
    byId("login").addEventListener("close", () => {
      sessionStorage.token = byId("token").value.replace(/[^!-~]/g, "");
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
    if (response.status === 401) await signIn();
    else if (response.status === 503 && tries < TRIES) await new Promise((go) => setTimeout(go, 1000));
    else throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  }
}

export const ask = async (...call) => (await request(...call)).json();

/** Files are objects with a `name`, which may have folders in it, and a `blob`. */
export function upload(path, files) {
  const form = new FormData();
  for (const file of files) form.append("file", file.blob, file.name);
  return ask(path, "POST", form);
}
