const POLL_MS = 500;
const ANSWER_MS = 12000;
const REPEAT_MS = 2000;
const MOST_COMPARED = 64;
const ZOOM = ["from", "to"];
const NONCE = document.currentScript.nonce;
const TOKEN = new URLSearchParams(location.search).get("token");
const [view, connection, answer] = ["view", "connection", "answer"].map((id) => document.getElementById(id));

// An update must leave alone what the user has typed or opened, and what the scripts have drawn (data-keep).
const MORPH = {
  morphStyle: "innerHTML",
  callbacks: {
    beforeNodeMorphed: (shown) => !shown.hasAttribute?.("data-keep"),
    beforeAttributeUpdated: (name, shown) =>
      !["open", "hidden"].includes(name) && !(shown.matches("input, option") && ["value", "checked", "selected"].includes(name)),
  },
};

// The page and the zoom live in the address, so they survive updates, reloads and a restart of the server.
function route() {
  const asked = new URLSearchParams(location.hash.slice(1));
  for (const name of ZOOM) {
    const step = Math.round(Number(asked.get(name)?.replaceAll(",", "") || NaN)); // It may be typed as 1e4.
    if (step >= 0) asked.set(name, Math.min(step, Number.MAX_SAFE_INTEGER));
    else asked.delete(name);
  }
  return asked;
}
const unzoomed = () => [...route()].filter(([name]) => !ZOOM.includes(name));
const chart = new LiveChart(zoomTo);
let shown = { page: undefined, zoom: undefined, html: "" };
let charting = null;
let wake = () => {};
let answerTimer;

function ask(path, options) {
  return fetch(path, { ...options, headers: { "X-Handrail-Token": TOKEN, "Content-Type": "application/json" } });
}

function zoomTo(from, to) {
  const range = Object.entries({ from, to }).filter(([, step]) => step !== "");
  location.hash = new URLSearchParams([...unzoomed(), ...range]);
}

// The charts' library takes seconds to arrive. The list of runs does not wait, and fetches it for the next page.
function loadCharting() {
  return (charting ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { nonce: NONCE, onload: resolve });
    script.onerror = () => ((charting = null), reject(new TypeError("the charts did not load")));
    script.src = `vega.js?${new URLSearchParams({ token: TOKEN })}`;
    document.head.append(script);
  }));
}

// An update would move a button from under the pointer, between the press and the release, and lose the click.
const isPressed = () => view.querySelector(":is(a, button, summary, [type=checkbox]):active");

// The list is put aside whole, so that it comes back with its filter, its order and its ticks.
let list = [];
function show(html, page) {
  if (page !== shown.page) {
    if (shown.page === "") list = [...view.children];
    view.replaceChildren(...(page === "" ? list : []));
  } else if (html === shown.html || isPressed()) return;
  Idiomorph.morph(view, html, MORPH);
  arrangeList();
  shown = { page, html, zoom: page === shown.page ? shown.zoom : undefined };
}

async function refresh() {
  const asked = route();
  const response = await ask(`view?${asked}`);
  if (response.status > 500) throw new TypeError("the proxy could not fetch it");
  if (!response.ok) {
    const reason = await response.text();
    if (`${unzoomed()}` !== shown.page) show("", `${unzoomed()}`); // Not another page's buttons under this address.
    return reason.includes("token") ? "The server has restarted with a new token: open the address that it printed." : reason;
  }
  const { title, html, chart: figure } = await response.json();
  if (`${asked}` !== `${route()}`) return "";

  const [page, zoom] = [`${unzoomed()}`, `${asked}`];
  const isNew = page !== shown.page && shown.page !== undefined;
  show(html, page);
  if (isNew) document.getElementById("heading").focus();
  document.title = `${title} · Handrail`;
  const form = document.getElementById("zoom");
  if (form && zoom !== shown.zoom) for (const name of ZOOM) form.elements[name].value = asked.get(name) ?? "";
  shown.zoom = form ? zoom : undefined;
  showHint();
  for (const holder of view.querySelectorAll("[data-clip]")) updateClip(holder);
  if (form) await loadCharting().then(() => chart.show(document.getElementById("course"), figure, zoom));
  else loadCharting().catch(() => {});
  return "";
}

// What was typed for one command must not ride along with the next.
function clearFields(...names) {
  const fields = document.getElementById("controls")?.elements;
  if (fields) for (const name of names) fields[name].value = "";
}

function showHint() {
  const fields = document.getElementById("controls")?.elements;
  if (fields) fields.amount.placeholder = fields.verb.selectedOptions[0]?.dataset.hint ?? "";
}

// A newer clip waits until the one on show has ended. The first plays by itself, unless the user has paused it.
async function updateClip(holder) {
  const [video, { clip, caption }] = [holder.querySelector("video"), holder.dataset];
  const playsItself = holder.classList.contains("now-clip");
  if (video.dataset.shown === clip || (video.currentTime > 0 && !video.ended) || !video.paused) {
    if (playsItself && video.ended) video.play().catch(() => {});
    return;
  }
  video.dataset.shown = clip;
  const response = await ask(clip).catch(() => null);
  if (!response?.ok) return delete video.dataset.shown;
  URL.revokeObjectURL(video.src);
  Object.assign(video, { src: URL.createObjectURL(await response.blob()), ariaLabel: caption, muted: true });
  holder.querySelector("p").textContent = caption;
  if (playsItself && !matchMedia("(prefers-reduced-motion)").matches) video.play().catch(() => {});
}

function say(message, tone = "") {
  Object.assign(answer, { textContent: message, className: `banner ${tone}` });
  clearTimeout(answerTimer);
  answerTimer = setTimeout(() => (answer.textContent = ""), ANSWER_MS);
}

let isSending = false;
let last = { orders: "", at: -Infinity };
async function intervene(orders, why, mayFork, usedFields) {
  // A run may answer between the two clicks of a double click, which must not halve a rate twice.
  if (isSending || (orders === last.orders && performance.now() - last.at < REPEAT_MS)) return;
  const step = orders.match(/rollback *(.*?)(, |$)/)?.[1];
  if (step !== undefined && !confirm(`Roll back to ${step ? `step ${step}` : "the last checkpoint"}?`)) return;
  isSending = true;
  const tick = mayFork && document.getElementById("controls")?.elements.twin;
  const twin = tick?.checked ? "twin, " : "";
  say("Waiting for the run…");
  try {
    const body = JSON.stringify({ run: route().get("run"), orders: twin + orders, why });
    const response = await ask("interventions", { method: "POST", body });
    if (response.ok) {
      say((await response.json()).message);
      clearFields(...usedFields);
      if (twin) tick.checked = false; // A second control run would have had this change.
      last = { orders, at: performance.now() };
    } else say(await response.text(), "critical");
  } catch {
    say("The server did not answer. The journal will show whether the run took the request.", "critical");
  }
  isSending = false;
  wake();
}

async function evaluate({ step, episodes, failure }) {
  const asked = { run: route().get("run"), step: Number(step.value), episodes: Number(episodes.value), failure: failure.value };
  const response = await ask("evaluations", { method: "POST", body: JSON.stringify(asked) }).catch(() => null);
  if (response?.ok) say((await response.json()).message);
  else say(response ? await response.text() : "The server did not answer.", "critical");
  wake();
}

function compare() {
  const boxes = [...view.querySelectorAll("input[name=compare]")];
  const ticked = boxes.filter((box) => box.checked);
  const chosen = ticked.length ? ticked : boxes.filter((box) => !box.closest("tr").hidden);
  if (chosen.length > MOST_COMPARED) return say(`Tick or filter: at most ${MOST_COMPARED} runs can be compared.`, "critical");
  location.hash = new URLSearchParams(chosen.map((box) => ["compare", box.value]));
}

// A typed reason goes with any command. A typed value goes with Apply or Resume, and otherwise stays where it is.
view.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("button[type=button][value]");
  if (!button || detail > 1 || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  const { verb, amount, why } = document.getElementById("controls").elements;
  const reason = [button.dataset.why, why.value.trim()].filter(Boolean).join(" ");
  if (button.value === "resume" && amount.value.trim()) {
    return intervene(`${verb.value} ${amount.value}, resume`, reason, true, ["amount", "why"]);
  }
  intervene(button.value, reason, "why" in button.dataset && button.value !== "pause", ["why"]);
});
view.addEventListener("submit", (event) => {
  event.preventDefault();
  const { id, elements: fields } = event.target;
  if (id === "zoom") zoomTo(fields.from.value, fields.to.value);
  else if (id === "choose") compare();
  else if (id === "evaluate") evaluate(fields);
  else intervene(`${fields.verb.value} ${fields.amount.value}`, fields.why.value, true, ["amount", "why"]);
});
view.addEventListener("reset", () => zoomTo("", ""));
view.addEventListener("change", ({ target }) => {
  if (target.name === "verb") clearFields("amount");
  showHint();
});
for (const name of ["hashchange", "visibilitychange"]) addEventListener(name, () => wake());

(async function keepUp() {
  for (;;) {
    const rest = new Promise((resume) => {
      wake = resume;
      setTimeout(resume, document.hidden ? 10 * POLL_MS : POLL_MS);
    });
    connection.textContent = await refresh().catch((error) => {
      if (!(error instanceof TypeError && /fetch|load|network/i.test(error.message))) reportError(error);
      return "The server is not answering. Training does not need it, and this page keeps trying.";
    });
    await rest;
  }
})();
