const find = (selector) => document.querySelector(selector);
const dollars = (usd) => `$${usd.toFixed(usd >= 1 || !usd ? 2 : 4)}`;
const count = (number) => number.toLocaleString("en");
const line = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });

async function call(route, options) {
  const response = await fetch(route, { method: "POST", ...options }).catch(() => {
    throw new Error("The service did not answer. If a chosen file has changed since, choose it again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401) throw new Error("You are signed out. Reload this page to sign in.");
  if (!response.ok) throw new Error(answer.detail ?? `The service answered ${response.status}.`);
  return answer;
}

async function act(form, action) {
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  find("#problem").hidden = true;
  try {
    await action();
  } catch (error) {
    Object.assign(find("#problem"), { textContent: error.message, hidden: false });
  }
  form.ariaBusy = "false";
}

function showEstimate(estimate) {
  const cost = estimate.expected_usd === null
    ? "No price is known for a model."
    : `Expect ${dollars(estimate.expected_usd)}, and at worst ${dollars(estimate.worst_case_usd)}.`;
  const time = estimate.seconds < 90 ? `${Math.ceil(estimate.seconds)} s` : `${Math.ceil(estimate.seconds / 60)} min`;
  const when = estimate.models.some((model) => model.limited_by === "hardware") ? "" : `, in ${time}`;
  const lines = [`About ${count(estimate.requests)} requests${when}. ${cost}`, ...estimate.notices.map((each) => each.message)];
  find("#estimate").replaceChildren(...lines.map((text) => line("p", text)));
}

function takeAudits(form) {
  // The same key for the same choices, so that a second click or a lost answer starts nothing twice.
  let key;
  const renew = () => (key = crypto.getRandomValues(new Uint32Array(4)).join("-"));
  renew();
  addEventListener("pageshow", renew);
  form.addEventListener("input", () => {
    renew();
    find("#estimate").replaceChildren();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(form, async () => {
      const body = new FormData();
      for (const [name, value] of new FormData(form)) if (value.name ?? value) body.append(name, value);
      if (![...body.values()].some((value) => value.name)) throw new Error("Choose at least one file.");
      if (!body.has("models")) throw new Error("Choose at least one model.");
      if (event.submitter.value === "estimate") return showEstimate(await call("/v1/estimates", { body }));
      location.assign(`/audits/${(await call("/v1/audits", { body, headers: { "Idempotency-Key": key } })).id}`);
    });
  });
}

function follow(route) {
  const events = new EventSource(`${route}/events`);
  const on = (name, show) => events.addEventListener(name, (event) => show(JSON.parse(event.data)));
  // Each connection starts with all the news so far.
  events.addEventListener("open", () => find("#news").replaceChildren());
  events.addEventListener("error", () => (find("#progress").textContent = "The connection is lost. Trying again…"));
  on("notice", (notice) => find("#news").append(line("li", notice.message)));
  on("finding", ({ subject, model, probe, verdict }) => {
    if (verdict === "evidence") find("#news").append(line("li", `${subject}, ${model}: ${probe} finds evidence.`));
  });
  on("state", ({ status, usd, progress }) => {
    if (!["queued", "running"].includes(status)) {
      events.close();
      return location.reload();
    }
    find("#status").textContent = status;
    find("#spent").textContent = dollars(usd);
    if (!progress) return;
    Object.assign(find("progress"), { max: progress.total || 1, value: progress.done });
    const what = progress.stage === "planning" ? "subjects planned" : "queries done";
    find("#progress").textContent = `${count(progress.done)} of ${count(progress.total)} ${what}. ${progress.waiting ?? ""}`;
  });
}

function steerAudit(form) {
  const { route } = form.dataset;
  if (find("progress")) follow(route);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(form, async () => {
      const action = event.submitter.value;
      const budget = form.elements.budget?.value ? form.elements.budget.valueAsNumber : null;
      await call(`${route}/${action}`, { body: JSON.stringify({ budget }), headers: { "Content-Type": "application/json" } });
      // After a cancel, the last event does this.
      if (action === "resume") location.reload();
    });
  });
  find("#delete")?.addEventListener("click", () =>
    act(form, async () => {
      if (!confirm("Delete this audit's files, replies and results? This cannot be undone.")) return;
      await call(route, { method: "DELETE" });
      location.assign("/");
    }),
  );
}

if (find("#new")) takeAudits(find("#new"));
if (find("#audit")) steerAudit(find("#audit"));
