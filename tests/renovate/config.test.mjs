// Renovate opens real pull requests on a Gitea, with releases from a stand-in for GitHub. Both are on loopback.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const RELEASES = {
  "siderolabs/talos": ["v1.11.5", "v1.11.6", "v1.12.1", "v1.12.10", "v1.13.0-rc.0", "v1.13.0-rc.1", "v1.13.2", "v1.14.0-beta.0", "v1.14.0-rc.0"],
  "kubernetes/kubernetes": ["v1.33.6", "v1.33.7", "v1.34.3", "v1.35.0-rc.1"],
};

// «» marks what Renovate may change. The same versions stand unmarked before it, where a plain search would find them first.
const INVENTORY = {
  "varve.yaml": `format: 1
compatibility:
  v1.15: {kubernetes: {min: v1.33, max: v1.38}}
`,
  "defaults.yaml": `# Runs v1.11.5 and v1.33.6.
machine:
  images: {v1.11.5: 9001, v1.12.1: 9002}
upgrades:
  via:
    talos: [v1.11.5, v1.12.1]
    kubernetes:
      - v1.33.6
addons:
  cni:
    chart: {repository: https://charts.example, name: cni, version: 1.11.5}
    values: {talos: {version: v1.11.5}, kubernetes: {version: v1.33.6}}
talos:
  configVersion: v1.11.5
  version: v«1.11.5» # not v1.11.5 for long
kubernetes:
  version: v«1.33.6»
`,
  "environments/dev.yml": `vars: {longer: 1.12.10}\r\ntalos: {configVersion: v1.12, version: "«1.12.1»"}\r\nkubernetes: {version: '«1.33.7»'}\r\n`,
  "clusters/acme/scopes.yaml": `vars: {talos: {version: v1.12.1}}
nodes:
  a: {address: 192.0.2.1, talos: {version: "v«1.12.1»"}}
  b: null
pools:
  plain: {replicas: 2}
  gpu:
    machine: {images: {v1.12.1: 9003}}
    talos:
      version: «1.12.1»
  old: {talos: {version: v«1.11.6»}}
workers: {talos: {version: v«1.12.1»}}
controlPlane:
  talos:
    version: v«1.12.1»
`,
  "clusters/operators.yaml": `talos: {version: {$replace: v«1.12.10»}}
workers: {talos: {version: null}}
controlPlane: {$replace: {talos: {version: v«1.11.6»}}}
kubernetes: {$replace: {version: v«1.33.6»}}
nodes:
  a: {$replace: {talos: {version: v«1.11.5»}}}
  b: {talos: {version: v«1.11.5»}}
pools:
  $replace:
    a: {talos: {$replace: {version: &shared v«1.12.1»}}}
    b: {talos: {version: *shared}}
`,
  "clusters/references.yaml": `vars: {x: v1.11.5, patch: 6}
talos: {version: "\${vars.x}"}
kubernetes:
  version: v1.33.\${vars.patch}
`,
  "clusters/candidate.yaml": "talos: {version: v«1.13.0-rc.0»}\n",
  "clusters/beta.yaml": "talos: {version: v1.14.0-beta.0}\n",
  "clusters/current.yaml": "talos: {version: v1.13.2}\nkubernetes: {version: 1.34.3}\n",
  "sites/empty.yaml": "",
  "patches/list.yaml": "- {op: add, path: /machine/install/image, value: installer:v1.11.5}\n",
  // Shaped like the setting, but this is the version of a Cluster API provider.
  "management.yaml": "providers:\n  controlPlane: {talos: {version: v1.11.5}}\n",
  "templates/own/values.yaml": "kubernetes: {version: v1.33.6}\n",
  "crds/saved.yaml": "kubernetes: {version: v1.33.6}\n",
  "clusters/.draft.yaml": "talos: {version: v1.11.5}\n",
  ".attic/old.yaml": "talos: {version: v1.11.5}\n",
  // Renovate's own managers would update this.
  "mise.toml": '[tools]\n"github:siderolabs/talos" = "1.11.5"\n',
};

// Branch, title, and the marked versions that it replaces.
const PULLS = [
  ["kubernetes-1.33-patch", "Update Kubernetes to v1.33.7 (patch)", ["1.33.6"]],
  ["kubernetes-1.34-minor", "Update Kubernetes to v1.34.3 (minor)", ["1.33.6", "1.33.7"]],
  ["talos-1.11-patch", "Update Talos to v1.11.6 (patch)", ["1.11.5"]],
  ["talos-1.12-minor", "Update Talos to v1.12.10 (minor)", ["1.11.5", "1.11.6"]],
  ["talos-1.12-patch", "Update Talos to v1.12.10 (patch)", ["1.12.1"]],
  ["talos-1.13-minor", "Update Talos to v1.13.2 (minor)", ["1.11.5", "1.11.6", "1.12.1", "1.12.10"]],
  ["talos-1.13-patch", "Update Talos to v1.13.2 (patch)", ["1.13.0-rc.0"]],
];

const config = readFileSync(process.env.CONFIG, "utf8");
const folder = mkdtempSync(join(tmpdir(), "varve-renovate-"));
// Nothing else is inherited, so that no token or setting of the user's takes part.
const env = { PATH: process.env.PATH, HOME: folder, TMPDIR: folder, RENOVATE_X_IGNORE_RE2: "true" };
const strays = [];
let gitea, github, forge, token, pulls, log;

function run(program, args, more = {}) {
  return new Promise((resolve, reject) => {
    execFile(program, args, { cwd: folder, env: { ...env, ...more }, timeout: 300_000 }, (error, out, err) =>
      error ? reject(new Error(`${program} failed:\n${out}${err}`, { cause: error })) : resolve(out),
    );
  });
}

function inventory(replaced = [], by = "") {
  const fill = (text) => text.replace(/«(.*?)»/g, (_, version) => (replaced.includes(version) ? by : version));
  const files = Object.entries(INVENTORY).map(([path, text]) => [path, fill(text)]);
  return { ...Object.fromEntries(files), "renovate.json": config };
}

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

// It is also Renovate's proxy, so a request for any other host ends here, and is noted.
async function startGithub() {
  github = createServer(async (request, response) => {
    if (request.url !== "/api/graphql") {
      strays.push(request.url);
      return response.writeHead(404).end();
    }
    const { owner, name } = (await json(request)).variables;
    const nodes = RELEASES[`${owner}/${name}`].map((version, index) => ({
      version,
      id: index + 1,
      name: version,
      description: "",
      url: "",
      releaseTimestamp: "2025-01-01T00:00:00Z",
      isDraft: false,
      isPrerelease: version.includes("-"),
    }));
    const repository = { isRepoPrivate: false, payload: { nodes, pageInfo: { hasNextPage: false } } };
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ data: { repository } }));
  });
  github.on("connect", (request, socket) => {
    strays.push(request.url);
    socket.destroy();
  });
  return `http://127.0.0.1:${await listen(github)}`;
}

async function startGitea() {
  const probe = createServer();
  const port = await listen(probe);
  await once(probe.close(), "close");
  forge = `http://127.0.0.1:${port}`;

  const home = join(folder, "gitea");
  const settings = [
    // CI machines run tests as root.
    "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true",
    `[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = ${port}\nROOT_URL = ${forge}/\nOFFLINE_MODE = true\nDISABLE_SSH = true`,
    "[database]\nDB_TYPE = sqlite3",
    "[security]\nINSTALL_LOCK = true",
    "[oauth2]\nENABLED = false",
    "[cron.update_checker]\nENABLED = false",
    "[indexer]\nISSUE_INDEXER_TYPE = db",
  ];
  mkdirSync(home);
  writeFileSync(join(home, "app.ini"), settings.join("\n"));
  const at = ["--work-path", home, "--config", join(home, "app.ini")];
  await run("gitea", [...at, "migrate"]);
  const user = "--username bot --email bot@varve.invalid --random-password --must-change-password=false --access-token";
  token = (await run("gitea", [...at, "admin", "user", "create", ...user.split(" ")])).match(/\b[0-9a-f]{40}\b/)[0];

  gitea = spawn("gitea", [...at, "web"], { env, stdio: "ignore" });
  for (let tries = 0; !(await fetch(`${forge}/api/healthz`).catch(() => null))?.ok; tries++) {
    assert.ok(tries < 600 && gitea.exitCode === null, "Gitea did not start");
    await sleep(100);
  }
}

async function api(path, body) {
  const headers = { authorization: `token ${token}`, "content-type": "application/json" };
  const response = await fetch(`${forge}/api/v1${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  if (!response.ok) assert.fail(`${path}: ${await response.text()}`);
  return response.json();
}

async function filesOn(branch) {
  const git = (...args) => run("git", ["-C", "clone", ...args]);
  const files = {};
  for (const path of (await git("ls-tree", "-r", "--name-only", branch)).trim().split("\n")) {
    files[path] = await git("cat-file", "blob", `${branch}:${path}`);
  }
  return files;
}

before(async () => {
  const releases = await startGithub();
  await startGitea();
  await api("/user/repos", { name: "fleet", default_branch: "main" });
  const files = Object.entries(inventory()).map(([path, text]) => ({ operation: "create", path, content: btoa(text) }));
  await api("/repos/bot/fleet/contents", { files, new_branch: "main", message: "Start the inventory" });

  const bot = {
    platform: "gitea",
    endpoint: forge,
    token,
    repositories: ["bot/fleet"],
    gitAuthor: "Bot <bot@varve.invalid>",
    onboarding: false,
    prHourlyLimit: 0,
    fetchChangeLogs: "off",
    githubTokenWarn: false,
    hostRules: [{ matchHost: releases, allowInternal: true }],
    packageRules: [{ matchDatasources: ["github-releases"], registryUrls: [releases] }],
  };
  const proxy = { HTTP_PROXY: releases, HTTPS_PROXY: releases, NO_PROXY: "127.0.0.1" };
  log = await run("renovate", [], { ...proxy, RENOVATE_CONFIG: JSON.stringify(bot), LOG_LEVEL: "warn" });
  pulls = await api("/repos/bot/fleet/pulls?limit=50");
  await run("git", ["clone", "--bare", `${forge}/bot/fleet.git`, "clone"]);
});

after(async () => {
  github?.close();
  if (gitea?.kill("SIGKILL")) await once(gitea, "exit");
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});

test("the config is valid, and needs no migration", async () => {
  writeFileSync(join(folder, "renovate.json"), config);
  await run("renovate-config-validator", ["--strict", "--no-global", "renovate.json"]);
});

test("Renovate warns of nothing, and asks for nothing but releases", () => {
  assert.equal(log, "");
  assert.deepEqual(strays, []);
});

test("each minor version has a pull request, and its patches another", () => {
  assert.deepEqual(
    pulls.map((pull) => [pull.head.ref, pull.title]).sort(),
    PULLS.map(([branch, title]) => [`renovate/${branch}`, title]),
  );
});

for (const [branch, title, replaced] of PULLS) {
  const version = title.match(/ v(\S+)/)[1];

  test(`${branch} changes its settings, and no other byte`, async () => {
    const found = await filesOn(`renovate/${branch}`);
    const expected = inventory(replaced, version);
    assert.deepEqual(Object.keys(found).sort(), Object.keys(expected).sort());
    for (const path in expected) assert.deepEqual({ [path]: found[path] }, { [path]: expected[path] });
  });

  const talos = branch.startsWith("talos");
  test(`${branch} has ${talos ? "one note" : "no note"} on images`, () => {
    const { body } = pulls.find((pull) => pull.head.ref === `renovate/${branch}`) ?? assert.fail("no pull request");
    const notes = body.split("\n").filter((line) => line.includes("machine.images"));
    assert.equal(notes.length, talos ? 1 : 0);
    if (talos) assert.ok(notes[0].includes(`\`v${version}\``) && notes[0].includes("`varve preview`"), notes[0]);
  });
}
