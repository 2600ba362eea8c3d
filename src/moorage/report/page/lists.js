function toggle(className, key, isOn, onClick, ...children) {
  const element = button(className, key, onClick, children);
  element.setAttribute("aria-pressed", isOn);
  return element;
}

const subjectButton = (subject, place, ...children) =>
  toggle("row", `${place} ${subject.id}`, chosen.subject === subject.id, () => chooseSubject(subject), children);
const podButton = (key, place, ...children) =>
  toggle("row", `${place} pod ${key}`, chosen.pod === key, () => choosePod(key, place === "here"), children);

function gangPlace(gang) {
  const domain = gang.domain ? `${gang.level} ${gang.domain}` : "the whole cluster";
  const where = gang.tier === null ? "on no node" : `tier ${gang.tier}, ${domain}`;
  return [gang.cluster.name, where].filter(Boolean).join(" · ");
}

const gangRow = (gang, place) => subjectButton(gang, place,
  pair([make("b", "", gang.name), !gang.is_whole && make("span", "tag", "waits")], `${gang.placed} of ${gang.placed + gang.pending}`),
  make("div", "soft", gangPlace(gang)));

// The bar is as long as the larger of quota and use, and what is borrowed has a colour of its own.
function accountRow({ flavor, resource, used, quota, borrowed, ceiling, over }) {
  const shown = (value) => amount(resource, value), whole = Math.max(used, quota ?? ceiling ?? 0);
  const element = bar(whole && (used - borrowed) / whole), lent = make("div", "borrowed");
  lent.style.width = `${whole && (borrowed / whole) * 100}%`;
  element.append(lent);
  const figures = [quota === null ? shown(used) : `${shown(used)} of ${shown(quota)}`, borrowed > 0 && `, ${shown(borrowed)} borrowed`];
  const excess = over > 0 && make("div", "bad", `${shown(over)} over its ceiling of ${shown(ceiling)}`);
  return make("div", "account", pair(soft([resource, flavor].filter(Boolean).join(" · ")), figures), element, excess);
}

// The accounts that say most come first: those that are overdrawn, then those of devices that are in use.
function queueRow(queue) {
  const weight = (each) => 4 * (each.over > 0) + 2 * (each.used > 0) + each.resource.includes("/");
  const accounts = queue.accounts.toSorted((one, other) => weight(other) - weight(one)).slice(0, 2);
  const title = [make("b", "", queue.name), queue.problem && make("span", "tag", "broken")];
  const body = make("div", "", pair(title, queue.waiting > 0 && `${number(queue.waiting)} waiting`), accounts.map(accountRow));
  body.style.marginLeft = `${Math.min(queue.depth, 6) * 12}px`;
  return subjectButton(queue, "list", body);
}

function route({ cluster, source, target, fate }) {
  const end = !target ? make("span", fate === "removed" ? "" : "bad", fate) : target === source ? "the same node" : shortened(target);
  return make("div", "soft route", source && shortened(source), make("span", "", "→", make("span", "", end)),
    cluster.name && !isBeforeAndAfter() && `in ${cluster.name}`);
}

const changeRow = (change, place) =>
  subjectButton(change, place, pair(make("span", "mono", change.pod), change.cause), route(change));

// Pods that lose their place for good come first.
function changeList(title, list) {
  const found = changes[list].filter((each) => matches(each.pod, each.source, each.target, each.cause, each.cluster.name));
  const receivers = subjects.get(`receivers ${list}`), [stranded, placed] = [false, true].map((has) => found.filter((each) => Boolean(each.target) === has));
  return section(title, found.length, [
    receivers && !chosen.query && subjectButton(receivers, "list", pair(make("b", "", receivers.title), number(receivers.lights().length))),
    some(list, [...stranded, ...placed], list === "moved" ? 10 : 4, (each) => changeRow(each, "list")),
  ]);
}

function section(title, count, content) {
  const element = count > 0 && make("section", "", make("h2", "", make("span", "", title), make("span", "", number(count))), content);
  if (element) element.setAttribute("aria-label", title);
  return element;
}

function pendingList() {
  // These pods are on no node, so a name from the map has no claim on this list.
  const isFound = namesAPendingPod() ? matches : holdsQuery;
  const groups = picture.pending
    .map(({ reason, pods }) => ({ reason, pods: isFound(reason) ? pods : pods.filter((key) => isFound(key)) }))
    .filter(({ pods }) => pods.length);
  const pod = (key) => judged.has(key) ? podButton(key, "pending", make("span", "mono", key)) : make("div", "row mono", key);
  return section("Pending", sum(groups.map(({ pods }) => pods.length)), some("pending", groups, 6, ({ reason, pods }) =>
    make("div", "reason", make("p", "bad", reason), some(`pending ${reason}`, pods, 3, pod))));
}

function remarkLists() {
  const found = picture.remarks.filter((each) => matches(each.title, each.text));
  return [...Map.groupBy(found, (each) => each.section)].map(([title, remarks]) =>
    section(title, remarks.length, some(title, remarks, 6, (each) =>
      subjectButton(each, "list", make("b", each.is_bad ? "bad" : "", each.title), make("div", "soft", each.text)))));
}

function drawLists() {
  const gangs = picture.clusters.flatMap((cluster) => cluster.gangs).filter((gang) => matches(gang.name));
  gangs.sort((one, other) => one.is_whole - other.is_whole);
  const pods = picture.judged.filter((pod) => matches(pod.name)), warnings = picture.warnings.filter((each) => matches(each));
  const decided = picture.workloads.filter((each) => each.notes.length && matches(each.name, ...each.notes));
  const queues = picture.queues.filter((each) => matches(each.name));
  const sections = [
    remarkLists(),
    pendingList(),
    section("Queues", queues.length, some("queues", queues, 8, queueRow)),
    changeList("Moves", "moved"),
    changeList("New pods", "created"),
    changeList("Removed", "removed"),
    section("Gangs", gangs.length, some("gangs", gangs, 8, (gang) => gangRow(gang, "list"))),
    section("Decisions", decided.length, some("decisions", decided, 4, (each) =>
      subjectButton(each, "list", make("b", "", each.name), each.notes.slice(0, 4).map((note) => make("div", "soft", note))))),
    section("Scores by pod", pods.length, some("judged", pods, 6, (pod) =>
      podButton(pod.name, "list", pair(make("span", "mono", pod.name), pod.node ? shortened(pod.node) : "pending")))),
    section("Warnings", warnings.length, some("warnings", warnings, 5, (each) => make("p", "row", each))),
  ].flat().filter(Boolean);
  const hint = chosen.query ? "Nothing in the lists matches." : "Nothing is pending. Choose a node to see its pods.";
  fill(byId("lists"), sections.length ? sections : make("section", "soft", hint));
}

const COLUMNS = ["Workload", "Replicas by cluster", "Cost an hour", "Latency, mean / worst"];

function workloadRow(workload) {
  const shares = workload.shares.map(([cluster, replicas, remark]) => {
    const share = make("span", "", `${cluster} `, make("b", "", replicas), remark && ` (${remark})`);
    share.style.flex = `${replicas} 1 0`;
    share.dataset.step = replicas ? 1 : "none";
    return share;
  });
  const { hourly_cost: cost, mean_latency_ms: mean, worst_latency_ms: worst } = workload;
  const row = make("tr", "",
    make("td", "", toggle("", workload.id, chosen.subject === workload.id, () => chooseSubject(workload), make("b", "", workload.name))),
    make("td", "", make("div", "shares", shares), workload.problem && make("div", "bad", workload.problem)),
    make("td", "", cost === null ? "–" : cost.toFixed(cost < 0.1 ? 4 : 2)),
    make("td", "", mean === null ? "–" : `${Math.round(mean)} / ${Math.round(worst)} ms`));
  COLUMNS.forEach((title, place) => (row.cells[place].dataset.column = title));
  return row;
}

function drawWorkloads() {
  const found = picture.workloads.filter((each) => matches(each.name, each.problem, ...each.shares.map(([name]) => name)));
  const [rows, more] = some("workloads", found, 8, workloadRow);
  const head = make("tr", "", COLUMNS.map((each) => make("th", "", each)));
  fill(byId("workloads"), found.length > 0 && [make("table", "", make("thead", "", head), make("tbody", "", rows)), more]);
}

// A finding is headed by what `--accept` would take for it. No search hides one.
function drawCheck() {
  const { check } = picture;
  if (!check) return;
  const row = ({ code, object, message, accepted }) =>
    make("p", "", make("b", "mono", `${code}=${object}`), accepted && make("span", "tag", "accepted"), " ", soft(message));
  fill(byId("check"), make("h3", "", check.verdict), some("findings", check.findings, 3, row))
    .classList.toggle("failed", check.findings.some((each) => !each.accepted));
}

function drawHeader() {
  document.title = `moorage ${picture.command}`;
  fill(byId("command"), picture.command);
  fill(byId("scope"), picture.scope);
  fill(byId("figures"), picture.figures.map((each) => make("li", each.is_bad ? "bad" : "", make("b", "", number(each.value)), " ", each.label)));
}
