function drawDetails() {
  const node = nodesById.get(chosen.node), subject = subjects.get(chosen.subject), pod = judged.get(chosen.pod);
  const content = node ? nodeDetails(node) : subject ? subjectDetails(subject) : pod && podDetails(pod);
  const close = button("close", "close", stepBack, "×");
  close.setAttribute("aria-label", "Close");
  fill(byId("details"), content && [close, content]);
}

const part = (title, items, content) => items.length > 0 && [make("h4", "", title), content];
const paragraphs = (notes) => notes.map((note) => make("p", "", note));
const nodeRow = (node, remark) =>
  button("row", `open ${node.id}`, () => openNode(node), pair(shortened(node.name, "mono"), remark));

function nodeDetails(node) {
  const { cluster } = node, lines = (places) => places.map((each) => make("div", "mono", cluster.texts[each]));
  const where = cluster.levels.map((level) => level.titles[level.ids[node.row]]).findLast(Boolean);
  const gangs = cluster.gangs.filter((gang) => gang.nodes.includes(node.name));
  const resources = Object.keys(cluster.allocatable).filter((name) => usage(node, name).some(Boolean));
  const arrivals = new Map(node.arrivals.map((each) => [each.pod, each])), lack = nearestMisses().get(node);
  const pods = node.pods.map((pod) => ({ key: podKey(node, pod), kind: cluster.kinds[pod[1]], arrival: arrivals.get(podKey(node, pod)) }));
  const rank = (pod) => 2 * Boolean(chosen.query && matches(pod.key, pod.kind.owner)) + Boolean(pod.arrival);
  pods.sort((one, other) => rank(other) - rank(one) || naturally(one.key, other.key));
  return [
    make("h3", "", node.name, node.state && make("span", "tag", STATES[node.state])),
    make("div", "soft", [cluster.name, where].filter(Boolean).join(" · ")),
    lack && make("p", "bad", `Nearest miss: ${lack}`),
    chosen.pod && nodeScores(node),
    part("Requested", resources, resources.map((name) => {
      const [requested, allocatable, free] = usage(node, name), left = isDevice(name) ? `, ${number(free)} free` : "";
      return [pair(name, `${amount(name, requested)} of ${amount(name, allocatable)}${left}`), bar(requested / allocatable)];
    })),
    part(counted(node.devices.length, "device"), node.devices, some("devices", node.devices, 16, (each) => deviceRow(cluster, each))),
    part(counted(pods.length, "pod"), pods, some("pods", pods, 30, podRow)),
    part("Pods that leave", node.departures, some("left", node.departures, 30, (each) => changeRow(each, "here"))),
    !chosen.pod && nodeScores(node),
    part("Gangs", gangs, gangs.map((gang) => gangRow(gang, "here"))),
    part("Taints", node.taints, lines(node.taints)),
    part("Labels", node.labels, lines(node.labels)),
  ];
}

function deviceRow(cluster, [name, about, state, holders]) {
  return make("div", "row",
    pair(make("span", "mono", name), cluster.texts[state]),
    make("div", "soft", cluster.texts[about]),
    some(`holders ${about} ${name}`, holders, 4, (each) => make("div", "mono", each)));
}

function podRow({ key, kind, arrival }) {
  const requests = Object.entries(kind.requests).filter(([name]) => name !== "pods");
  const facts = [...requests.map(([name, value]) => `${amount(name, value)} ${name}`), kind.priority && `priority ${kind.priority}`];
  const content = [
    make("span", "mono", key), arrival && make("span", "tag", !arrival.source ? "new" : arrival.source === arrival.target ? "made again" : "moved"),
    arrival?.source && arrival.source !== arrival.target && make("div", "soft route", "from", shortened(arrival.source)),
    make("div", "soft", facts.filter(Boolean).join(" · ") || "requests nothing"),
  ];
  const row = judged.has(key) ? podButton(key, "here", content) : make("div", "row", content);
  row.title = visible(kind.owner);
  return row;
}

// For the chosen pod, or else for one that the node has.
function nodeScores(node) {
  const pod = judged.get(chosen.pod) ?? picture.judged.find((each) => each.node === node.name) ?? picture.judged[0];
  const verdict = verdictOn(node, pod);
  if (!verdict) return null;
  const most = Math.max(1, ...verdict.scores);
  return [
    make("h4", "", "Scores"),
    pair(make("span", "mono", pod.name), make("b", verdict.total === null ? "bad" : "", verdict.total ?? "does not fit")),
    verdict.reasons.map((reason) => make("p", "bad", reason)),
    verdict.scores.map((score, place) => [pair(verdict.plugins[place], `${score}`), bar(score / most)]),
    make("p", "soft", picture.about_scores),
  ];
}

function missList() {
  const groups = [...Map.groupBy(nearestMisses(), ([, lack]) => lack)];
  return part("Nearest misses", groups, groups.map(([lack, misses]) =>
    make("div", "reason", make("p", "soft", lack), some(`misses ${lack}`, misses, 5, ([node]) => nodeRow(node)))));
}

function podDetails(pod) {
  const fitting = nodes.map((node) => [node, verdictOn(node, pod)?.total ?? null]).filter(([, total]) => total !== null);
  fitting.sort(([one, first], [other, second]) => second - first || (other.name === pod.node) - (one.name === pod.node));
  return [
    make("h3", "", pod.name),
    make("div", pod.node ? "soft" : "bad", pod.node ? `goes to ${pod.node}` : "pending"),
    paragraphs(pod.notes),
    missList(),
    pod.scores === null && make("p", "soft", "This page has no scores for it. Give its name to `moorage explain`."),
    part(`Fits ${counted(fitting.length, "node")}`, fitting, some("fits", fitting, 6, ([node, total]) => nodeRow(node, `${total}`))),
    make("p", "soft", picture.about_scores),
  ];
}

function subjectDetails(subject) {
  const held = subject.shares ? [] : subject.lights().filter(Boolean).sort((one, other) => naturally(one.name, other.name));
  return [
    make("h3", "", subject.name ?? subject.title ?? subject.pod),
    subject.fate ? route(subject) : subject.cluster && make("div", "soft", gangPlace(subject)),
    subject.problem && make("p", "bad", subject.problem),
    subject.accounts?.map(accountRow),
    paragraphs(subject.notes ?? [subject.text ?? reasonFor(subject.pod)]),
    missList(),
    part(counted(held.length, "node"), held, some("held", held, 8, (node) => nodeRow(node))),
    judged.has(subject.pod) && podButton(subject.pod, "change", "Colour the map by its scores"),
  ];
}

const reasonFor = (key) => picture.pending.find((each) => each.pods.includes(key))?.reason;
