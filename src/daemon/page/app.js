// Fetches what the address asks for, and shows it again whenever it has changed.
import * as views from "./views.js";

const REFRESH_MS = 5000;
const [main, trouble, login] = ["main", "#trouble", "#login"].map((it) => /** @type {HTMLElement} */ (document.querySelector(it)));
const [filter, token] = ["#filter", "#token"].map((it) => /** @type {HTMLInputElement} */ (document.querySelector(it)));

/** @typedef {{url: string, draw: (data: any, words: string[]) => HTMLElement[]}} Route */
/** @type {{hash: string, text: string} | undefined} */
let shown;
let latestRequest = 0;

/** @returns {Route} */
function route() {
  const [, view, ...rest] = location.hash.split("/");
  switch (view) {
    case "cluster": return { url: `v1/clusters/${rest.map(encodeURIComponent).join("/")}`, draw: views.cluster };
    case "operations": return { url: "v1/operations", draw: views.operations };
    case "rollouts": return { url: "v1/fleet", draw: views.rollouts };
    case "drift": return { url: "v1/fleet", draw: views.drift };
    default: return { url: "v1/fleet", draw: views.clusters };
  }
}

function draw() {
  if (shown?.hash !== location.hash) return;
  const opened = new Set([...main.querySelectorAll("details[open]")].map((it) => it.id));
  main.replaceChildren(...route().draw(JSON.parse(shown.text), filter.value.toLowerCase().split(/\s+/).filter(Boolean)));
  main.querySelectorAll("details").forEach((it) => (it.open = opened.has(it.id)));
}

/** @param {string} message */
function complain(message) {
  trouble.textContent = message;
  trouble.hidden = !message;
  // What is left on the page may no longer be true.
  main.classList.toggle("stale", Boolean(message));
}

async function refresh() {
  const [request, hash, secret] = [++latestRequest, location.hash, sessionStorage.getItem("token")];
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === (hash || "#/") ? "page" : null;
  try {
    const answer = await fetch(route().url, { headers: secret ? { authorization: `Bearer ${secret}` } : {}, signal: AbortSignal.timeout(20000) });
    const text = await answer.text();
    if (request !== latestRequest) return;
    login.hidden = ![401, 403].includes(answer.status);
    complain(answer.ok || (answer.status === 401 && !secret) ? "" : text);
    if (!answer.ok && (!login.hidden || shown?.hash !== hash)) {
      shown = undefined;
      main.replaceChildren();
    } else if (answer.ok && (shown?.hash !== hash || shown.text !== text)) {
      shown = { hash, text };
      draw();
    }
  } catch {
    if (request === latestRequest) complain("The daemon does not answer, so this may be out of date.");
  }
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", token.value.trim());
  token.value = "";
  refresh();
});
filter.addEventListener("input", draw);
addEventListener("hashchange", () => {
  filter.value = "";
  scrollTo(0, 0);
  refresh();
});
setInterval(() => document.hidden || refresh(), REFRESH_MS);
refresh();
