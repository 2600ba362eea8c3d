const REFRESH_MILLISECONDS = 3000;

function keepingFocus(draw) {
  const key = document.activeElement?.dataset.key;
  draw();
  if (key === undefined || document.activeElement.dataset.key === key) return;
  const again = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  (again ?? byId("details").querySelector("button") ?? byId("map").querySelector('[tabindex="0"]'))?.focus({ preventScroll: true });
}

function update() {
  if (!picture) return;
  keepingFocus(() => {
    search();
    drawColours();
    paint();
    highlight();
    drawCheck();
    drawWorkloads();
    drawDetails();
    drawLists();
  });
}

function drawColours() {
  const offers = (name) => nodes.filter((node) => usage(node, name)[1]).length;
  const names = [...new Set(picture.clusters.flatMap((cluster) => Object.keys(cluster.allocatable)))];
  if (picture.scores[judged.get(chosen.pod)?.scores]) names.push(SCORE);
  if (!names.includes(chosen.colour)) {
    chosen.colour = names.find((name) => /gpu|tpu/.test(name) && offers(name) > nodes.length / 2) ?? names[0] ?? "";
  }
  const select = byId("colour");
  if ([...select.options].map((each) => each.value).join() !== names.join()) {
    fill(select, names.map((name) => new Option(visible(name.trim()), name)));
  }
  select.value = chosen.colour;
}

function choose(choices) {
  Object.assign(chosen, choices);
  update();
  byId("side").scrollTop = byId("details").scrollTop = 0;
}

function openNode(node) {
  choose({ node: node.id });
  node.cell.scrollIntoView({ block: "nearest" });
}

function chooseSubject(subject) {
  choose({ subject: chosen.subject === subject.id ? "" : subject.id, node: "", pod: "" });
  revealMarked();
}

const revealMarked = () => byId("map").querySelector(".lit, [data-miss]")?.scrollIntoView({ block: "nearest" });

function choosePod(key, keepsNode) {
  const pod = chosen.pod === key ? "" : key;
  choose({ pod, colour: SCORE, subject: "", node: keepsNode ? chosen.node : "" });
  if (!chosen.node) revealMarked();
}

function stepBack() {
  if (chosen.node) choose({ node: "" });
  else if (chosen.subject || chosen.pod) choose({ subject: "", pod: "" });
  else choose({ query: (byId("search").value = "") });
}

function show(next) {
  keepingFocus(() => {
    const scrolled = ["main", "side", "details"].map(byId).map((each) => [each, each.scrollTop]);
    take(next);
    drawHeader();
    drawMap();
    update();
    for (const [element, top] of scrolled) element.scrollTop = top;
  });
}

// A role is told only while the server confirms it.
function say(text, isBad, role = "") {
  if (byId("role").textContent !== role) fill(byId("role"), role);
  if (byId("caption").textContent !== text) fill(byId("caption"), text).className = isBad ? "bad" : "";
}

async function keepRefreshing() {
  let version = null, heardAt = null;
  for (;;) {
    if (!document.hidden || !picture) {
      try {
        const headers = version ? { "If-None-Match": version } : {};
        const reply = await fetch("picture.json", { headers, cache: "no-store", signal: AbortSignal.timeout(60000) });
        if (reply.status !== 304) {
          if (!reply.ok) throw new Error(await reply.text());
          show(await reply.json());
          version = reply.headers.get("ETag");
        }
        heardAt = new Date();
        const isStale = picture.last_seen !== null;
        say(picture.caption + (isStale ? `, at ${new Date(picture.last_seen * 1000).toLocaleString()}` : ""), isStale, picture.role);
      } catch (error) {
        say(`${heardAt ? `Not updated since ${heardAt.toLocaleTimeString()}` : "Nothing to show yet"}: ${error.message}`, true);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
  }
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const otherTheme = () => ((document.documentElement.dataset.theme ?? (systemIsDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
const nameTheme = () => fill(byId("theme"), otherTheme() === "dark" ? "Dark theme" : "Light theme");
systemIsDark.addEventListener("change", nameTheme);
byId("theme").addEventListener("click", () => {
  document.documentElement.dataset.theme = otherTheme();
  nameTheme();
});
nameTheme();

byId("colour").addEventListener("change", (event) => {
  chosen.colour = event.target.value;
  update();
});
byId("search").addEventListener("input", (event) => {
  chosen.query = event.target.value.trim().toLowerCase();
  update();
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !picture) return;
  event.preventDefault();
  const node = bestFound(), pod = !node && picture.judged.find((each) => matches(each.name));
  if (node) {
    openNode(node);
    node.cell.focus();
  } else if (pod && pod.name !== chosen.pod) {
    choosePod(pod.name, false);
  }
});
byId("map").addEventListener("click", (event) => {
  if (nodeOfCell.has(event.target)) openNode(nodeOfCell.get(event.target));
});
byId("map").addEventListener("keydown", (event) => {
  if (!nodeOfCell.has(event.target) || event.altKey || event.metaKey || !/^(Arrow|Home|End)/.test(event.key)) return;
  event.preventDefault();
  const next = neighbour(event.target, event.key);
  if (next) makeTabStop(next);
  next?.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    event.preventDefault();
    stepBack();
  } else if (event.key === "/" && event.target !== byId("search") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("search").focus();
    byId("search").select();
  }
});

const embedded = JSON.parse(byId("picture").textContent);
if (embedded) {
  const [first, ...others] = embedded.judged, areAlike = others.every((each) => each.scores === first.scores && !each.node);
  if (embedded.command === "explain" && first && areAlike) Object.assign(chosen, { pod: first.name, colour: SCORE });
  show(embedded);
  say(embedded.caption, false);
} else {
  say("Loading", false);
  keepRefreshing();
}
