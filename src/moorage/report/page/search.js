// A query finds every text that holds it, unless it is the whole of some name: then n1 no longer finds n10.
let wholeName = null;

const lastPart = (name) => name.slice(name.lastIndexOf("/") + 1);
const withShort = (name) => [name, lastPart(name)];
const asLines = (texts) => `\n${texts.join("\n").toLowerCase()}\n`;

function namesOn(node) {
  const { texts, levels, name } = node.cluster;
  return (node.names ??= asLines([
    name, node.name,
    ...levels.flatMap((level) => withShort(level.titles[level.ids[node.row]] ?? "")),
    ...[...node.labels, ...node.taints].map((each) => texts[each]),
    ...[...node.pods.map((pod) => podKey(node, pod)), ...node.departures.map((each) => each.pod)].flatMap(withShort),
  ]));
}

const otherTextOf = (node) =>
  (node.otherText ??= asLines([STATES[node.state] ?? "", ...new Set(node.pods.map((pod) => node.cluster.kinds[pod[1]].owner))]));

const namesAPendingPod = () =>
  (picture.pendingNames ??= asLines(picture.pending.flatMap((each) => each.pods).flatMap(withShort))).includes(`\n${chosen.query}\n`);

// Sets each node's `isFound`, and how `matches` reads the query.
function search() {
  const { query } = chosen, line = `\n${query}\n`;
  const isExact = query !== "" && (nodes.some((node) => namesOn(node).includes(line)) || namesAPendingPod());
  wholeName = isExact ? new RegExp(`(?<![\\w.-])${query.replace(/[^\w]/g, "\\$&")}(?![\\w-]|\\.\\w)`) : null;
  for (const node of nodes) {
    node.isFound = !query || (isExact ? namesOn(node).includes(line) : namesOn(node).includes(query) || otherTextOf(node).includes(query));
  }
}

const holdsQuery = (text) => text.toLowerCase().includes(chosen.query);
const matches = (...texts) => !chosen.query
  || texts.some((text) => text && (wholeName ? wholeName.test(text.toLowerCase()) : holdsQuery(text)));

// The node of that name, or else one that has such a pod now, or else the first on the map.
function bestFound() {
  const found = cells.map((each) => nodeOfCell.get(each)).filter((node) => node.isFound);
  return found.find((node) => node.name.toLowerCase() === chosen.query)
    ?? found.find((node) => !node.departures.some((each) => matches(each.pod))) ?? found[0];
}
