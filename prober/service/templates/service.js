const find = (selector) => document.querySelector(selector);
const dollars = (usd) => `$${usd.toFixed(usd >= 1 || !usd ? 2 : 4)}`;
const line = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
const fields = JSON.parse(document.body.dataset.fields);
const SIGNED_OUT = "You are signed out, or the service's token has changed. Reload this page to sign in.";

// Messages are written for the command. Here each flag is a field of the form, or else is the operator's to set.
function inOwnWords(message) {
  const plain = message.replace(" --fresh asks anew.", "").replace(/\bPass (?=--)/g, "Fill in ");
  return plain.replace(/(?<![\w-])--(?:no-)?([a-z][a-z-]*)(?: (?:FILE|NAME|N)\b)?/g, (_, flag) => {
    const name = [flag, `${flag}s`].map((each) => each.replaceAll("-", "_")).find((each) => each in fields);
    if (name) return `“${fields[name]}”`;
    return flag === "fresh" ? "a new audit" : `the operator's setting of ${flag.replaceAll("-", " ")}`;
  });
}

function reword(root) {
  root.querySelectorAll("[data-said]").forEach((each) => (each.textContent = inOwnWords(each.textContent)));
}

function tell(selector, message) {
  Object.assign(find(selector), { textContent: inOwnWords(message), hidden: !message });
  const named = Object.keys(fields).filter((name) => find(selector).textContent.includes(`“${fields[name]}”`));
  named.forEach((name) => find(`details [name=${name}]`)?.closest("details").toggleAttribute("open", true));
}

async function call(route, options) {
  const response = await fetch(route, { method: "POST", ...options }).catch(() => {
    throw new Error("The service did not answer. If a chosen file has changed since, choose it again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401) throw new Error(SIGNED_OUT);
  const detail = answer.detail?.replace(/^\w+(?=:)/, (name) => (name in fields ? `“${fields[name]}”` : name));
  if (!response.ok) throw new Error(detail ?? `The service answered ${response.status}.`);
  return answer;
}

async function act(form, action) {
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  tell("#problem", "");
  await action().catch((error) => tell("#problem", error.message));
  form.ariaBusy = "false";
}

function showEstimate(estimate) {
  const cost = estimate.expected_usd === null
    ? "No price is known for a model."
    : `Expect ${dollars(estimate.expected_usd)}, and at worst ${dollars(estimate.worst_case_usd)}.`;
  const time = estimate.seconds < 90 ? `${Math.ceil(estimate.seconds)} s` : `${Math.ceil(estimate.seconds / 60)} min`;
  const when = estimate.models.some((model) => model.limited_by === "hardware") ? "" : `, in ${time}`;
  const notices = estimate.notices.map((each) => inOwnWords(each.message));
  const lines = [`About ${estimate.requests.toLocaleString("en")} requests${when}. ${cost}`, ...notices];
  find("#estimate").replaceChildren(...lines.map((text) => line("p", text)));
}

function choicesIn(form) {
  const body = new FormData();
  const baseline = form.elements.baseline?.value;
  for (const [name, value] of new FormData(form)) {
    if ((value.name ?? value) && !(name === "models" && value === baseline)) body.append(name, value);
  }
  if (![...body.values()].some((value) => value.name)) throw new Error("Choose at least one file.");
  if (!body.has("models")) throw new Error(`Choose at least one model${baseline ? " besides the baseline" : ""}.`);
  return body;
}

function takeAudits(form) {
  // The same key for the same choices, so that a second click or a lost answer starts nothing twice.
  let key;
  let estimating = false;
  const renew = () => (key = crypto.getRandomValues(new Uint32Array(4)).join("-"));
  renew();
  addEventListener("pageshow", renew);
  form.addEventListener("input", () => {
    renew();
    if (!estimating) find("#estimate").replaceChildren();
  });

  // It never holds up Start, and is asked for again if the form has changed meanwhile.
  async function estimate() {
    estimating = true;
    tell("#problem", "");
    find("#estimate").replaceChildren(line("p", "Estimating…"));
    const asked = key;
    const outcome = await (async () => call("/v1/estimates", { body: choicesIn(form) }))().catch((error) => error);
    if (asked !== key) return estimate();
    estimating = false;
    find("#estimate").replaceChildren();
    return outcome instanceof Error ? tell("#problem", outcome.message) : showEstimate(outcome);
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.submitter.value === "estimate") return estimating || estimate();
    act(form, async () => {
      const audit = await call("/v1/audits", { body: choicesIn(form), headers: { "Idempotency-Key": key } });
      location.assign(`/audits/${audit.id}`);
    });
  });
}

// A browser opens six connections to a host at most. A stream in each tab would leave none for Cancel, so this polls.
const served = new Map([...document.querySelectorAll("[data-live]")].map((each) => [each.id, each.innerHTML]));

async function refresh() {
  const route = find("#audit")?.dataset.route;
  const options = { signal: AbortSignal.timeout(30_000) };
  // An ended audit's page may be costly to make.
  const isOver = route && !find("progress");
  let response = await fetch(isOver ? route : location.href, options);
  if (isOver && response.ok) {
    if ((await response.json()).status === find("#status").textContent) return "";
    response = await fetch(location.href, options);
  }
  if (response.status === 401) return SIGNED_OUT;
  if (response.status === 404) return "This audit has been deleted.";
  if (!response.ok) return `The service answered ${response.status}, so this page may be out of date.`;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of page.querySelectorAll("[data-live]")) {
    if (served.get(part.id) === part.innerHTML) continue;
    served.set(part.id, part.innerHTML);
    reword(part);
    document.getElementById(part.id).replaceWith(part);
  }
  return "";
}

async function stayCurrent() {
  if (!document.hidden) tell("#connection", await refresh().catch(() => "The service does not answer. Trying again…"));
  setTimeout(stayCurrent, find("progress") ? 1000 : 2500);
}

function steerAudit(form) {
  const { route } = form.dataset;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(form, async () => {
      const budget = form.elements.budget?.value ? form.elements.budget.valueAsNumber : null;
      const options = { body: JSON.stringify({ budget }), headers: { "Content-Type": "application/json" } };
      await call(`${route}/${event.submitter.value}`, options);
      await refresh();
    });
  });
  form.addEventListener("click", ({ target }) => {
    if (target.id !== "delete" || !confirm("Delete this audit's files, replies and results? This cannot be undone.")) return;
    act(form, () => call(route, { method: "DELETE" }).then(() => location.assign("/")));
  });
}

reword(document);
if (find("#new")) takeAudits(find("#new"));
if (find("#audit")) steerAudit(find("#audit"));
if (served.size) setTimeout(stayCurrent, 1000);
