const headers = { "X-Handrail-Token": new URLSearchParams(location.search).get("token") };
const part = (id) => document.getElementById(id);
const buttons = [...document.querySelectorAll("button")];
const modes = {
  agent: ["clear", "The agent is acting"],
  person: ["critical", "Your turn"],
  guard: ["warning", `Handed back, so ${safeDefault}`],
  unanswered: ["warning", `Nobody answered, so ${safeDefault}`],
  stopped: ["critical", "Stopped by an error"],
};
let turn = null;

function show(state) {
  const [standing, headline] = modes[state.mode];
  const isYours = state.mode === "person";
  const reason = state.reason ? `${state.reason[0].toUpperCase()}${state.reason.slice(1)}.` : "The guard is not calling.";
  turn = state.turn;
  part("status").className = `verdict ${standing}`;
  if (part("headline").textContent !== headline) part("headline").textContent = headline;
  part("reason").textContent = isYours ? `${reason} ${Math.ceil(state.seconds_left)} s to answer.` : reason;
  part("meter").value = state.risk ?? 0;
  part("risk").textContent = state.risk === undefined ? "" : `${Math.round(100 * state.risk)}%`;
  part("tally").textContent = `Step ${state.step ?? 0} · failures: ${state.failures} of ${state.episodes} · your actions: ${state.decisions}`;
  part("suggested").textContent = state.suggested ?? "";
  part("observation").textContent = state.observation ?? "";
  if (state.picture) part("picture").src = state.picture;
  for (const button of buttons) button.disabled = state.mode === "stopped" || isYours === (button.id === "take");
}

async function poll() {
  try {
    const response = await fetch(`state?seen=${turn}`, { headers });
    show(await response.json());
    part("connection").textContent = "";
  } catch {
    part("connection").textContent = `The server does not answer. If it is still running, ${safeDefault} when the guard calls.`;
    for (const button of buttons) button.disabled = true;
  }
  setTimeout(poll, 50);
}

for (const button of buttons) {
  const body = () => JSON.stringify({ turn, choice: JSON.parse(button.value) });
  button.addEventListener("click", async ({ detail }) => {
    // The next turn may have come between the two clicks of a double click.
    if (detail > 1) return;
    const response = await fetch("answer", { method: "POST", headers, body: body() });
    part("refusal").textContent = response.ok ? "" : await response.text();
  });
}
document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  buttons.find((button) => button.dataset.key === event.key.toLowerCase())?.click();
});
poll();
