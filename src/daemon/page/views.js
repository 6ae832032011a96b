// The messages of proto/varve/v1 as elements. Text only ever becomes text nodes, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, any>} Message */

const STATES = ["drifted", "missing", "unknown", "pending", "unmanaged", "orphaned", "destroyed", "inSync"];
const TONES = {
  good: ["inSync", "Healthy", "succeeded", "none"],
  bad: ["drifted", "missing", "unknown", "failed", "Failed", "replace", "remove", "reboot"],
  quiet: ["destroyed", "skipped", "expired", "cancelled"],
};

/** @type {(name: string, attributes?: Record<string, string>, ...children: (Child | Child[])[]) => HTMLElement} */
function el(name, attributes = {}, ...children) {
  const element = document.createElement(name);
  Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, value));
  for (const child of children.flat()) if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  return element;
}

/** @type {(word: string, text?: string) => Child} */
const badge = (word, text = word) =>
  word && el("span", { class: `badge ${Object.entries(TONES).find(([, words]) => words.includes(word))?.[0] ?? "warn"}` }, text);
/** @type {(...text: Child[]) => HTMLElement} */
const code = (...text) => el("code", {}, ...text);
/** @type {(...text: Child[]) => HTMLElement} */
const quiet = (...text) => el("span", { class: "quiet" }, ...text);
/** @type {(name: string) => HTMLElement} */
const link = (name) => el("a", { href: `#/cluster/${name}` }, name);
/** @type {(number: number, noun: string) => string} */
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
/** @type {(text: string) => string} */
const time = (text) => text && `${text.slice(0, 10)} ${text.slice(11, 16)} UTC`;
/** @type {(words: string[], parts: unknown[]) => boolean} */
const matches = (words, parts) => words.every((word) => parts.join(" ").toLowerCase().includes(word));
/** @type {(text: string) => HTMLElement} */
const nothing = (text) => el("p", { class: "nothing" }, text);

/** @type {(json: string) => string} */
function value(json) {
  const parsed = JSON.parse(json);
  return parsed === null ? "(none)" : typeof parsed === "string" ? parsed : json;
}

/** @type {(kind: string, columns: string[], rows: (Child | Child[])[][]) => HTMLElement} */
function table(kind, columns, rows) {
  const head = el("thead", {}, el("tr", {}, columns.map((name) => el("th", { scope: "col" }, name))));
  return el("table", { class: kind }, head, el("tbody", {}, rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))))));
}

/** @type {(data: Message, words: string[]) => Message[]} */
const chosen = (data, words) =>
  data.clusters.filter((/** @type {Message} */ it) =>
    matches(words, [it.name, it.state, it.reason, it.backend, it.wave, it.talosVersion, it.kubernetesVersion, ...Object.values(it.attributes)]));

/** @type {(clusters: Message[]) => Child[]} */
const tally = (clusters) => STATES.map((state) => {
  const number = clusters.filter((it) => it.state === state).length;
  return number > 0 && badge(state, `${number} ${state}`);
});

/** @type {(data: Message) => HTMLElement} */
function summary({ fleet, peers, clusters }) {
  /** @type {(label: string, commit?: Message) => HTMLElement} */
  const commit = (label, commit) => el("span", {}, quiet(`${label} `), commit ? [code(commit.id.slice(0, 8)), quiet(` ${time(commit.reachedAt)}`)] : "nothing yet");
  const errors = [
    ...(["FetchFailed", "Untrusted", "Unobservable"].includes(fleet.reason) ? [fleet.message] : []),
    ...fleet.errors,
    ...peers.filter((/** @type {Message} */ it) => it.error).map((/** @type {Message} */ it) => `Peer ${it.name} is unknown: ${it.error}`),
  ];
  return el("section", { class: "summary" },
    el("h1", {}, count(clusters.length, "cluster"), tally(clusters)),
    el("p", {}, commit("fetched", fleet.fetched), commit("applied", fleet.applied), quiet(fleet.source), fleet.role === "readOnly" && badge("read-only")),
    errors.map((text) => el("p", { class: "error" }, text)));
}

/** @type {(data: Message, words: string[]) => HTMLElement[]} */
export function clusters(data, words) {
  const customers = Map.groupBy(chosen(data, words), (it) => it.attributes.customer ?? "");
  const sections = [...customers].sort(([a], [b]) => a.localeCompare(b)).map(([customer, own]) => {
    own.sort((a, b) => (a.attributes.site ?? "").localeCompare(b.attributes.site ?? ""));
    const rows = own.map((it) => [
      link(it.name), it.attributes.site, it.backend, it.talosVersion, it.kubernetesVersion,
      badge(it.state), badge(it.health, it.health.toLowerCase()), it.rolloutFailure || it.message,
    ]);
    return el("section", {},
      el("h2", {}, customer || "No customer", quiet(count(own.length, "cluster"))),
      table("clusters", ["Cluster", "Site", "Back end", "Talos", "Kubernetes", "State", "Health", "Note"], rows));
  });
  return [summary(data), ...(sections.length ? sections : [nothing("No cluster matches.")])];
}

/** @type {(plan?: Message) => Child[]} */
const impact = (plan) => plan ? [badge(plan.impact), plan.machines > 0 && quiet(` ${count(plan.machines, "machine")}`)] : [];
/** @type {(plan?: Message) => Child[]} */
const causes = (plan) => (plan?.causes ?? []).map((/** @type {Message} */ it) =>
  el("div", {}, code(it.line ? `${it.file}:${it.line}` : it.file), ` ${it.path} ${value(it.oldJson)} → ${value(it.newJson)}`));

/** @type {(data: Message, words: string[]) => HTMLElement[]} */
export function rollouts(data, words) {
  const phases = ["failed", "rolling", "soaking", "waiting"];
  const moving = chosen(data, words).filter((it) => it.rollout).sort((a, b) => phases.indexOf(a.rollout) - phases.indexOf(b.rollout));
  const fleets = [{ name: "", fleet: data.fleet }, ...data.peers];
  const sections = fleets.flatMap(({ name, fleet }) => (fleet?.waves ?? []).map((/** @type {Message} */ wave) => {
    const rows = moving.filter((it) => it.peer === name && it.wave === wave.name)
      .map((it) => [link(it.name), badge(it.rollout), impact(it.plan), it.rolloutFailure || it.message, causes(it.plan)]);
    return el("section", {},
      el("h2", {}, `Wave ${wave.name}${name && ` of ${name}`}`, quiet(count(wave.clusters, "cluster")), phases.map((it) => wave[it] > 0 && badge(it, `${wave[it]} ${it}`))),
      rows.length ? table("rollouts", ["Cluster", "Phase", "Impact", "Why", "Because of"], rows) : nothing("Nothing is under way."));
  }));
  return [summary(data), ...sections];
}

/** @type {(all: Message[]) => HTMLElement} */
const findings = (all) => table("findings", ["Field", "Difference", "Set in", "Changed by"], all.map((it) => [
  [code(it.object), el("div", {}, code(it.path))],
  [el("del", {}, quiet("git "), value(it.desiredJson)), el("ins", {}, quiet("live "), value(it.liveJson))],
  code(it.source), it.manager,
]));

/** @type {(data: Message, words: string[]) => HTMLElement[]} */
export function drift(data, words) {
  const differing = chosen(data, words).filter((it) => it.findings.length || ["drifted", "missing", "unknown"].includes(it.state));
  const sections = differing.map((it) => el("section", {}, el("h2", {}, link(it.name), badge(it.state)), it.findings.length ? findings(it.findings) : nothing(it.message)));
  return [summary(data), ...(sections.length ? sections : [nothing("No cluster differs from what was released.")])];
}

/** @type {(all: Message[], only?: string) => HTMLElement} */
const history = (all, only) => table("operations", ["Operation", "State", "Steps", "Accepted", "Author", "Clusters"], all.map((it) => {
  /** @type {Message[]} */
  const targets = it.targets.filter((/** @type {Message} */ target) => !only || target.cluster === only);
  const lines = targets.map((target) => el("div", {}, link(target.cluster), " ", badge(target.state), " ", target.message));
  const clusters = lines.length > 3 ? el("details", { id: `operation-${it.id}` }, el("summary", {}, count(lines.length, "cluster")), lines) : lines;
  return [it.id, badge(it.state), it.summary, time(it.acceptedAt), it.author, clusters];
}));

/** @type {(data: Message, words: string[]) => HTMLElement[]} */
export function operations(data, words) {
  const all = data.operations.filter((/** @type {Message} */ it) =>
    matches(words, [it.id, it.state, it.summary, it.author, ...it.targets.map((/** @type {Message} */ target) => target.cluster)]));
  return [el("h1", {}, count(all.length, "operation")), ...(all.length ? [el("section", {}, history(all))] : [])];
}

/** @type {(data: Message, words: string[]) => HTMLElement[]} */
export function cluster({ cluster: it, values, operations }, words) {
  const facts = Object.entries({
    "Back end": it.backend, Talos: it.talosVersion, Kubernetes: it.kubernetesVersion, Wave: it.wave,
    Released: it.released && `${it.released.id.slice(0, 8)}, ${time(it.released.reachedAt)}`,
    "Backed up": time(it.backedUpAt), "Certificates expire": time(it.certificatesExpireAt),
  }).filter(([, text]) => text);
  /** @type {(label: string, origins: Message[]) => HTMLElement[]} */
  const others = (label, origins) => origins.map((other) => el("div", { class: "quiet" }, `${label} ${value(other.valueJson)} `, code(`${other.file}:${other.line}`)));
  const rows = values.filter((/** @type {Message} */ { path, origin }) => matches(words, [path, origin.file, origin.valueJson])).map((/** @type {Message} */ setting) => [
    code(setting.path), el("pre", {}, value(setting.origin.valueJson)),
    [code(`${setting.origin.file}:${setting.origin.line}`), setting.lock && el("div", {}, badge("locked"), " by ", code(setting.lock)), ...others("reads", setting.via), ...others("overrides", setting.overridden)],
  ]);
  /** @type {(title: string, ...content: (Child | Child[])[]) => HTMLElement} */
  const section = (title, ...content) => el("section", {}, el("h2", {}, title), ...content);
  return [
    el("section", { class: "summary" },
      el("h1", {}, it.name, badge(it.state), badge(it.health, it.health.toLowerCase())),
      el("p", {}, facts.map(([label, text]) => el("span", {}, quiet(`${label} `), text))),
      [it.message, it.rolloutFailure].map((text) => text && el("p", {}, text))),
    it.plan && section("What waits", el("div", { class: "body" }, impact(it.plan), quiet(` plan ${it.plan.digest}`), causes(it.plan))),
    it.findings.length && section("Drift", findings(it.findings)),
    operations.length && section("Operations", history(operations, it.name)),
    section("Where its values come from", rows.length ? table("values", ["Setting", "Value", "Origin"], rows) : nothing("The inventory has no such values for it.")),
  ].filter(Boolean);
}
