const SCORE = " score"; // No resource's name has a space.
const STATES = {
  cordoned: "cordoned", unready: "unready", held: "held for a gang", drained: "drained", undrained: "drain blocked",
  lost: "lost", added: "added", addable: "could be added",
};
const RECEIVES = { moved: "receives a moved pod", new: "receives only new pods" };
const nodeOfCell = new WeakMap();
let domains = [], cells = [], paintedFor = null;

function drawMap() {
  const map = byId("map"), size = nodes.length <= 60 ? "cards" : nodes.length <= 800 ? "tiles" : "dots";
  domains = [];
  paintedFor = null;
  map.dataset.size = size;
  map.classList.toggle("vast", nodes.length > 2500);
  map.classList.toggle("long", nodes.some((node) => node.name.length > 18));
  const boxes = picture.clusters.map((cluster) => {
    const own = [...cluster.nodes].sort((one, other) => naturally(one.name, other.name));
    if (!cluster.name && cluster.levels.length) return contents(own, cluster.levels, "");
    const facts = [soft(cluster.facts.join(" · ")), cluster.state && make("span", "tag", cluster.state)];
    // A member's only region is in its heading already.
    const [widest, ...below] = cluster.levels, isSaid = widest?.ids.every((id) => cluster.facts.includes(widest.titles[id]));
    const heading = [shortened(cluster.name || "cluster", "name"), facts];
    return isSaid && widest.titles.length === 1 ? box(heading, own, below, widest.titles[0]) : box(heading, own, cluster.levels, "");
  });
  fill(map, boxes);
  cells = [...map.querySelectorAll(".node")];
}

function box(heading, own, levels, title) {
  const share = make("span", "share soft"), inside = contents(own, levels, title);
  const isLeaf = inside.every((each) => each.className === "cells");
  const element = make("div", isLeaf ? "domain leaf" : "domain", make("h3", "", heading, share), make("div", "inside", inside));
  if (isLeaf) element.style.setProperty("--columns", Math.max(Math.min(own.length, 5), own.length > 8 ? 8 : 4, Math.ceil(Math.sqrt(own.length * 1.6))));
  domains.push({ share, own });
  return element;
}

// Nodes that are in no domain of a level hang from the domain above it.
function contents(own, [level, ...below], above) {
  if (!own.length) return [];
  if (!level) return [make("div", "cells", own.map(cell))];
  const groups = Map.groupBy(own, (node) => level.ids[node.row]), outside = groups.get(level.titles.length) ?? [];
  groups.delete(level.titles.length);
  const boxes = [...groups].sort(([one], [other]) => naturally(level.titles[one], level.titles[other])).map(([id, held]) => {
    const title = level.titles[id], name = shortened(title.startsWith(`${above}/`) ? title.slice(above.length + 1) : title, "name");
    name.title = visible(`${level.noun} ${title}`);
    return box([make("span", "noun soft", level.noun), name], held, below, title);
  });
  return [...boxes, ...contents(outside, below, above)];
}

function cell(node) {
  const element = (node.cell = make("button", "node"));
  element.tabIndex = -1;
  element.dataset.key = `node ${node.id}`;
  if (node.state) element.dataset.state = node.state;
  if (node.arrivals.length) element.dataset.receives = node.arrivals.some((each) => each.source) ? "moved" : "new";
  nodeOfCell.set(element, node);
  return element;
}

const isDevice = (resource) => picture.clusters.some((cluster) => cluster.devices.includes(resource));

function roomIn(own) {
  const amounts = own.filter((node) => node.is_room).map((node) => usage(node, chosen.colour));
  const [allocatable, free] = [1, 2].map((side) => sum(amounts.map((each) => each[side])));
  return { allocatable, free, isClosed: own.length > 0 && !amounts.length };
}

// For the chosen gang or pod.
function nearestMisses() {
  const subject = subjects.get(chosen.subject), { nearest = [] } = judged.get(chosen.pod || subject?.pod) ?? subject ?? {};
  return new Map(nearest.map(([name, lack]) => [nodesById.get(nodeId(picture.clusters[0], name)), lack]));
}

// Returns the scale's labels, and for a node its step on the scale, its value in words, and any count for its tile.
function scale() {
  if (chosen.colour !== SCORE) {
    const isCounted = isDevice(chosen.colour);
    const measure = (node) => {
      const [requested, allocatable] = usage(node, chosen.colour), part = requested / allocatable;
      if (!node.is_room && node.state !== "addable") return ["closed", "no room"];
      if (!allocatable) return ["none", "none"];
      const step = part >= 1 ? 5 : Math.ceil(part * 4), free = allocatable - requested;
      if (!isCounted) return [step, percent(part)];
      return free > 0 ? [step, `${number(free)} of ${number(allocatable)} free`, free < 100 && free] : [step, "full"];
    };
    const labels = ["0", "≤ 25%", "≤ 50%", "≤ 75%", "nearly full", "full"], { allocatable, free } = roomIn(nodes);
    const total = isCounted && !isBeforeAndAfter() ? `, ${number(free)} of ${number(allocatable)} free` : "";
    return { title: `${chosen.colour} requested${total}`, labels, none: "has none", measure };
  }
  const pod = judged.get(chosen.pod);
  const totals = picture.scores[pod.scores].verdicts.map(([total]) => total).filter((total) => total !== null);
  const least = Math.min(...totals), most = Math.max(...totals);
  const measure = (node) => {
    const total = verdictOn(node, pod)?.total ?? null;
    if (total === null) return ["none", "no fit"];
    return [total === most ? 5 : 1 + Math.floor(((total - least) / (most - least)) * 4), number(total)];
  };
  const labels = !totals.length ? [] : least === most ? [, , , , , `${most}`] : [, `${least}`, "", "", "", `${most}, the best`];
  return { title: `Score for ${pod.name}`, labels, none: "does not fit", measure };
}

function podsInWords(node) {
  const moved = node.arrivals.filter((each) => each.source).length;
  const counts = { "moved in": moved, new: node.arrivals.length - moved, left: node.departures.length };
  return [counted(node.pods.length, "pod"), ...Object.keys(counts).filter((what) => counts[what]).map((what) => `${number(counts[what])} ${what}`)].join(", ");
}

function paint() {
  const misses = nearestMisses(), key = JSON.stringify([chosen.colour, chosen.pod, misses.size && chosen.subject]);
  if (key === paintedFor) return;
  paintedFor = key;
  const { title, labels, none, measure } = scale(), { size } = byId("map").dataset, steps = new Set();
  byId("map").classList.toggle("missing", misses.size > 0);
  for (const node of nodes) {
    const [step, value, count] = measure(node), pods = podsInWords(node), lack = misses.get(node);
    steps.add(step);
    node.cell.dataset.step = step;
    node.cell.toggleAttribute("data-miss", misses.has(node));
    node.cell.title = visible([node.name, value, pods, STATES[node.state], lack && `nearest miss: ${lack}`].filter(Boolean).join(" · "));
    if (size === "cards") {
      const note = lack || (node.state ? `${STATES[node.state]}, ${counted(node.pods.length, "pod")}` : pods);
      fill(node.cell, shortened(node.name), make("b", "", value), make("span", "note", note));
    } else if (size === "tiles") {
      fill(node.cell, count).ariaLabel = node.cell.title;
    }
  }
  for (const { share, own } of domains) {
    const { allocatable, free, isClosed } = roomIn(own);
    const room = isDevice(chosen.colour) ? `${number(free)} free` : percent(1 - free / allocatable);
    share.textContent = allocatable ? room : isClosed ? "no room" : "";
    share.title = allocatable ? visible(`${amount(chosen.colour, free)} ${chosen.colour} free`) : "";
  }
  const entry = (data, label) => {
    const swatch = make("i", "swatch");
    Object.assign(swatch.dataset, data);
    return make("span", "", swatch, label);
  };
  const states = [...new Set(nodes.map((node) => node.state))].filter(Boolean);
  fill(byId("legend"), nodes.length > 0 && [
    make("b", "", title),
    labels.map((label, step) => entry({ step }, label)),
    steps.has("none") && entry({ step: "none" }, none),
    states.map((state) => entry({ step: 0, state }, STATES[state])),
    Object.keys(RECEIVES).filter((how) => nodes.some((node) => node.cell.dataset.receives === how))
      .map((receives) => entry({ step: 0, receives }, RECEIVES[receives])),
    misses.size > 0 && entry({ step: "none", miss: "" }, "nearest miss"),
  ]);
}

function highlight() {
  const subject = subjects.get(chosen.subject), own = judged.get(chosen.pod)?.node;
  const lit = new Set(subject ? subject.lights() : own ? [nodesById.get(nodeId(picture.clusters[0], own))] : []);
  // A ring is enough on cards, whose text must stay legible.
  const fadesOthers = subject && lit.size > 0 && (subject.shares || byId("map").dataset.size !== "cards");
  let found = 0;
  for (const node of nodes) {
    const isLit = lit.has(node), { isFound } = node;
    const isDim = !isFound || (fadesOthers && !isLit && !node.cell.hasAttribute("data-miss"));
    const className = `node${isLit && !subject?.shares ? " lit" : ""}${isDim ? " dim" : ""}`;
    if (node.cell.className !== className) node.cell.className = className;
    found += isFound;
  }
  byId("found").textContent = chosen.query ? `${number(found)} of ${counted(nodes.length, "node")}` : "";
  byId("exact").hidden = !wholeName;
  byId("map").querySelector("[aria-current]")?.removeAttribute("aria-current");
  const current = nodesById.get(chosen.node)?.cell;
  current?.setAttribute("aria-current", "true");
  makeTabStop(current ?? byId("map").querySelector('[tabindex="0"]') ?? cells[0]);
}

// The whole map is one stop for Tab, and arrows move within it.
function makeTabStop(element) {
  byId("map").querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
  element?.setAttribute("tabindex", "0");
}

function neighbour(from, key) {
  const open = cells.filter((each) => each === from || nodeOfCell.get(each).isFound), place = open.indexOf(from);
  const direction = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (!direction) return { ArrowRight: open[place + 1], ArrowLeft: open[place - 1], Home: open[0], End: open.at(-1) }[key];
  const here = from.getBoundingClientRect();
  let best, least = Infinity;
  for (const each of open) {
    const there = each.getBoundingClientRect(), ahead = (there.top - here.top) * direction;
    const distance = ahead + 2 * Math.abs(there.left - here.left);
    if (ahead > here.height / 2 && distance < least) [best, least] = [each, distance];
  }
  return best;
}
