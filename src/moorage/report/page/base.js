// What the user has chosen is kept by name, so that it outlives a refresh.
const chosen = { query: "", colour: "", node: "", subject: "", pod: "", lengths: new Map() };
let picture, nodes = [], nodesById = new Map(), subjects = new Map(), judged = new Map();
let changes = { moved: [], removed: [], created: [] };

const byId = (id) => document.getElementById(id);
const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const number = (value) => numbers.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part) => `${part > 0 && part < 1 ? Math.min(99, Math.max(1, Math.round(part * 100))) : Math.round(part * 100)}%`;
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const nodeId = (cluster, name) => JSON.stringify([cluster.name, name]);

// Control characters and changes of direction could make one name pass for another.
const visible = (text) =>
  String(text).replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);

// The only way in which data reaches the document: as text nodes.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child instanceof Node ? child : visible(child));
  }
  return element;
}

// `key` finds the button again when it has been drawn anew.
function button(className, key, onClick, ...children) {
  const element = make("button", className, children);
  element.dataset.key = key;
  element.addEventListener("click", onClick);
  return element;
}

const soft = (...children) => make("span", "soft", children);
const pair = (left, right) => make("span", "pair", make("span", "", left), right && soft(right));

// Clouds' names differ at the end of their first label, so what gives way is the domain's middle, and then the label's.
function shortened(name, className = "") {
  if (name.length <= 14) return make("span", `short ${className}`, name);
  const [, host, domain = "", last] = /^([^.]*)(?:(\..*\.)([a-z]{2,8}))$/s.exec(name) ?? [, name];
  const letters = [...host], halves = (role, start, end) => make("span", role, make("span", "", start), make("span", "", end));
  const element = make("span", `cut ${className}`,
    halves("host", letters.slice(0, -7).join(""), letters.slice(-7).join("")), domain && halves("suffix", domain, last));
  element.title = element.ariaLabel = visible(name);
  return element;
}

function bar(part) {
  const filled = make("div");
  filled.style.width = `${Math.max(0, Math.min(1, part)) * 100}%`;
  return make("div", "bar", filled);
}

// The first few, and a button for more: a list may have tens of thousands.
function some(key, items, first, draw) {
  const length = chosen.lengths.get(key) ?? first, left = items.length - length;
  const extend = () => { chosen.lengths.set(key, length + 100); update(); };
  const label = left > 100 ? `Show 100 more of ${number(left)}` : `Show ${left} more`;
  return [items.slice(0, length).map(draw), left > 0 && button("more", `more ${key}`, extend, label)];
}

function amount(resource, value) {
  if (!/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource)) return resource === "cpu" && value > 0 && value < 1 ? `${Math.round(value * 1000)}m` : number(value);
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(value || 1) / 10)));
  return number(Math.round((value / 1024 ** power) * 10) / 10) + ["", "Ki", "Mi", "Gi", "Ti"][power];
}

function usage(node, resource) {
  const { requested, allocatable, free } = node.cluster;
  return [requested, allocatable, free].map((each) => (Object.hasOwn(each, resource) ? each[resource][node.row] : 0));
}

function verdictOn(node, pod) {
  const scores = picture.scores[pod?.scores], verdict = scores?.verdicts[scores.by_node[node.row]];
  return verdict && { total: verdict[0], scores: verdict[1], reasons: verdict[2], plugins: scores.plugins };
}

// The page of some moves has one cluster twice: before them and after.
const isBeforeAndAfter = () => picture.command === "moves";

const podKey = (node, [name, kind]) => `${node.cluster.kinds[kind].namespace}/${name}`;

// Also notes on each node what comes and goes.
function changesIn(cluster) {
  const at = (name) => nodesById.get(nodeId(cluster, name));
  const moves = cluster.moves.map(([pod, source, target, fate, cause]) => ({ cluster, pod, source, target, fate, cause }));
  const known = new Set(moves.map((each) => each.pod));
  const created = cluster.nodes.flatMap((node) => node.pods.filter((pod) => pod[2] && !known.has(podKey(node, pod)))
    .map((pod) => ({ cluster, pod: podKey(node, pod), source: null, target: node.name, fate: "new" })));
  const all = [...moves, ...created];
  for (const change of all) {
    at(change.target)?.arrivals.push(change);
    if (change.source !== change.target) at(change.source)?.departures.push(change);
  }
  return all;
}

// A subject is something that lights up nodes: a gang, a queue, a remark, a change, or a workload of the fleet.
function take(next) {
  picture = next;
  nodes = picture.clusters.flatMap((cluster) =>
    cluster.nodes.map((node, row) => Object.assign(node, { cluster, row, id: nodeId(cluster, node.name), arrivals: [], departures: [] })));
  nodesById = new Map(nodes.map((node) => [node.id, node]));
  judged = new Map(picture.judged.map((pod) => [pod.name, pod]));
  subjects = new Map();
  const add = (subject, id, lights) => subjects.set(id, Object.assign(subject, { id, lights }));
  const named = (cluster, names) => () => names.map((name) => nodesById.get(nodeId(cluster, name)));
  for (const cluster of picture.clusters) {
    for (const gang of cluster.gangs) {
      add(Object.assign(gang, { cluster }), `gang ${nodeId(cluster, gang.name)}`, named(cluster, gang.nodes));
    }
  }
  const all = picture.clusters.flatMap(changesIn);
  for (const change of all) {
    const { cluster, pod, source, target } = change;
    const ends = [[cluster, target], [isBeforeAndAfter() ? picture.clusters[0] : cluster, source]].filter(([, name]) => name);
    add(change, `change ${nodeId(cluster, pod)}`, () => [...new Set(ends.map((end) => nodesById.get(nodeId(...end))))]);
  }
  const listOf = ({ fate }) => ({ new: "created", removed: "removed" })[fate] ?? "moved";
  changes = { moved: [], removed: [], created: [], ...Object.groupBy(all, listOf) };
  for (const [list, title] of [["moved", "Nodes that receive moved pods"], ["created", "Nodes that receive new pods"]]) {
    const receivers = nodes.filter((node) => node.arrivals.some((each) => listOf(each) === list));
    if (receivers.length) add({ title, notes: [] }, `receivers ${list}`, () => receivers);
  }
  picture.remarks.forEach((each, place) => add(each, `remark ${place}`, named(picture.clusters[0], each.nodes)));
  picture.queues.forEach((each, place) => add(each, `queue ${place} ${each.name}`, named(picture.clusters[0], each.nodes)));
  for (const workload of picture.workloads) {
    const holders = new Set(workload.shares.filter(([, replicas]) => replicas).map(([name]) => name));
    add(workload, `workload ${workload.name}`, () => nodes.filter((node) => holders.has(node.cluster.name)));
  }
}
