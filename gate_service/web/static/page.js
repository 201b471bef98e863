// Asks the service for this page's view, keeps it up to date, and sends what a pressed button says.

const root = document.documentElement.dataset.root;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const here = () => location.pathname.slice(root.length);
// A link's page uses no session, and needs no storage.
const linked = () => ["/approve", "/enrol"].includes(here());
const PROOF = `gate-proof${root}`;
const SSO = `gate-sso${root}`;
const OFFLINE = "Gate cannot be reached. This page may be out of date, and keeps trying.";

let skew = 0; // the service's clock less this device's
let watching = new AbortController();
let busy = false;
const sources = new WeakMap();

async function post(path, body = {}, signal = AbortSignal.timeout(30_000)) {
  const headers = { "Content-Type": "application/json" };
  if (linked()) body.link = location.hash.slice(1);
  else headers["Gate-Proof"] = localStorage.getItem(PROOF) ?? "";
  let response, answer;
  try {
    response = await fetch(root + path, { method: "POST", headers, body: JSON.stringify(body), signal });
    answer = await response.json();
  } catch {
    throw { status: 503, detail: "Gate did not answer. It is safe to try again." };
  }
  if (!response.ok) throw { status: response.status, ...answer };
  if (answer.proof !== undefined) localStorage.setItem(PROOF, answer.proof);
  return answer;
}

// Parts that have not changed stay in place, and with them the focus, the ticks and what was typed.
function patch(shown, fresh) {
  const parts = [...fresh.children].map((part) => {
    const old = [...shown.children].find((child) => child.id === part.id);
    if (part.hasAttribute("data-parts")) return patch(old ?? part.cloneNode(), part);
    const source = part.outerHTML;
    if (old && sources.get(old) === source) return old;
    sources.set(part, source);
    return part;
  });
  for (const child of [...shown.children]) if (!parts.includes(child)) child.remove();
  parts.forEach((part, place) => {
    if (shown.children[place] !== part) shown.insertBefore(part, shown.children[place] ?? null);
  });
  return shown;
}

function show(view) {
  const fresh = document.createElement("template");
  fresh.innerHTML = view.html;
  if (byId("main")) byId("status").textContent = view.title;
  patch(byId("page"), fresh.content);
  document.title = `${view.title} · Gate`;
  skew = view.now - Date.now();
  for (const time of all("time")) {
    const date = new Date(time.dateTime);
    const today = date.toDateString() === new Date().toDateString();
    time.textContent = date.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "short" });
  }
  for (const note of all("[data-unless-at]")) note.hidden = new URL(note.dataset.unlessAt).origin === origin;
  countDown();
  countSelected();
}

function countDown() {
  for (const span of all("[data-until]")) {
    const seconds = Math.max(0, Math.floor((span.dataset.until - Date.now() - skew) / 1000));
    const units = [[172_800, 86_400, "days"], [7200, 3600, "h"], [120, 60, "min"], [0, 1, "s"]];
    const [, size, unit] = units.find(([least]) => seconds >= least);
    const words = `${Math.floor(seconds / size)} ${unit} left`;
    if (span.textContent !== words) span.textContent = words;
    span.parentElement.classList.toggle("soon", seconds < 120);
  }
}

function countSelected() {
  const batch = byId("batch");
  if (!batch) return;
  const number = all(".card input:checked").length;
  batch.hidden = !number;
  batch.firstElementChild.textContent = `Approve ${number} selected`;
}

function warn(words) {
  if (byId("alert").textContent !== words) byId("alert").textContent = words;
}

async function watch() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  const after = new URLSearchParams(location.search).get("after");
  let view = {};
  while (!signal.aborted) {
    try {
      const patience = AbortSignal.any([signal, AbortSignal.timeout(60_000)]);
      const answer = await post(`${here()}/view`, { seen: view.version, after }, patience);
      if (signal.aborted) return;
      if (byId("alert").textContent === OFFLINE) warn("");
      if (answer.html) show((view = answer));
      else await pause(1000);
      // A browser has few connections for one host, so a call's page lets go of its own while it is hidden.
      if (!view.version || (document.hidden && !view.in_background)) return;
    } catch (problem) {
      if (signal.aborted) return;
      if (problem.html && (problem.status < 500 || !byId("main"))) show(problem);
      else warn(OFFLINE);
      if (problem.status < 500) return;
      view = {};
      await pause(3000);
    }
  }
}

async function passkey(path, body, create = false) {
  if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON) {
    throw { detail: "This browser cannot use passkeys here. Open the page in an up-to-date browser." };
  }
  const options = await post(path, body);
  try {
    const credential = await (create
      ? navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) })
      : navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }));
    return credential.toJSON();
  } catch (error) {
    const enrolled = error.name === "InvalidStateError";
    throw { detail: enrolled ? "This device has your passkey already." : "No passkey was used, so nothing changed." };
  }
}

function arrive(view) {
  watching.abort();
  show(view);
  scrollTo(0, 0);
  document.querySelector("h1").focus({ preventScroll: true });
}

const actions = {
  async decide(button) {
    const decision = button.value;
    if (decision === "approve" && byId("checked-first")?.reportValidity() === false) return;
    const body = { decision, epoch: byId("decide").dataset.epoch };
    if (decision === "deny") body.reason = byId("reason").value.trim().toWellFormed() || null;
    try {
      if ("passkey" in button.dataset) body.assertion = await passkey(`${here()}/challenge`, { decision });
      arrive(await post(`${here()}/decision`, body));
    } finally {
      watch();
    }
  },

  askReason() {
    const asking = byId("denial").hidden;
    byId("denial").hidden = !asking;
    byId("choices").hidden = asking;
    (asking ? byId("reason") : byId("choices").firstElementChild).focus();
  },

  toEnd() {
    const end = byId("arguments").nextElementSibling ?? byId("arguments");
    end.tabIndex = -1;
    end.focus({ preventScroll: true });
    // Blocks of text take their real height only as they come near, which moves the end.
    const follow = (frames) => {
      end.scrollIntoView({ block: "center" });
      if (frames) requestAnimationFrame(() => follow(frames - 1));
    };
    follow(10);
  },

  // Only a card that shows all of its call's arguments has a box to tick.
  async approveSelected() {
    const sent = all(".card input:checked").map(({ value, dataset }) =>
      post(`/inbox/${value}/decision`, { decision: "approve", epoch: dataset.epoch }),
    );
    const failed = (await Promise.allSettled(sent)).filter(({ reason }) => reason);
    byId("status").textContent = `Approved ${sent.length - failed.length}.`;
    document.querySelector("h1").focus({ preventScroll: true });
    if (failed.length) warn(`${failed.length} of ${sent.length} not approved. ${inWords(failed[0].reason)}`);
    watch();
  },

  async enrol() {
    arrive(await post("/enrol/passkey", { credential: await passkey("/enrol/challenge", {}, true) }));
  },

  async signIn() {
    await post("/session/passkey", { credential: await passkey("/session/challenge", {}) });
    watch();
  },

  async startSso() {
    const { url, verifier } = await post("/session/oidc/start");
    sessionStorage.setItem(SSO, JSON.stringify({ verifier, back: here() }));
    location.assign(url);
  },

  async signOut() {
    watching.abort();
    try {
      await post("/session/end");
    } finally {
      watch();
    }
  },
};

async function finishSso() {
  const query = new URLSearchParams(location.search);
  const { verifier, back = "/inbox" } = JSON.parse(sessionStorage.getItem(SSO) ?? "{}");
  sessionStorage.removeItem(SSO);
  history.replaceState(null, "", root + back);
  if (!verifier || !query.has("code")) throw { detail: "The sign-in was not completed. Try again." };
  await post("/session/oidc/finish", { code: query.get("code"), state: query.get("state") ?? "", verifier });
}

function inWords({ code, detail }) {
  const changed = "This call has changed: it may already have run. Read it again before you decide.";
  return code === "stale_epoch" ? changed : (detail ?? "That did not work. Reload the page and try again.");
}

addEventListener("click", async ({ target }) => {
  if (target.id === "alert") warn("");
  const button = target.closest("[data-do]");
  if (!button || busy) return;
  busy = button.ariaDisabled = true;
  warn("");
  try {
    await actions[button.dataset.do](button);
  } catch (problem) {
    warn(inWords(problem));
  } finally {
    busy = button.ariaDisabled = false;
  }
});
addEventListener("change", countSelected);
addEventListener("hashchange", () => location.reload());
addEventListener("storage", ({ key }) => key === PROOF && !linked() && watch());
document.addEventListener("visibilitychange", () => document.hidden || here() === "/enrol" || watch());
setInterval(countDown, 1000);

if (here() === "/signed-in") await finishSso().catch((problem) => warn(inWords(problem)));
watch();
