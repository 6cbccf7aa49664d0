import { barChart } from "./charts.js";
import { clock, count, day, duration, element, instant, relative, table, tag } from "./text.js";

const REFRESH_MS = 3000;
const SPANS = { hour: "1 hour", days: "2 days", month: "1 month", year: "1 year" };

const $ = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((a, b) => a + (b ?? 0), 0);
// The token stays in memory only, so a reload asks for it again.
let token = "", span = "days", latest = null, refreshes = 0, searches = 0;

async function get(path, query) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

// Leaving alone what has not changed keeps a selection, so that a key can be copied.
function fill(id, node) {
  if (!$(id).firstChild?.isEqualNode(node)) $(id).replaceChildren(node);
}

function showProblem(text) {
  $("problem").textContent = text;
  $("problem").hidden = !text;
}

function leftOut(missing = {}) {
  const reasons = [...new Set(Object.values(missing))];
  return reasons.length ? `Left out: partition ${Object.keys(missing).join(", ")} (${reasons.join("; ")}).` : "";
}

function showTotals({ targets, partitions }, nowMs) {
  const overdue = sum(targets.map((target) => target.overdue));
  const nextMs = Math.min(...targets.filter((target) => !target.overdue).map((target) => target.next_due_ms ?? Infinity));
  const served = partitions.filter((partition) => partition.worker).length;
  $("totals").replaceChildren(...[
    ["Waiting", count(sum(targets.map((target) => target.waiting))), ""],
    ["Overdue", count(overdue), overdue ? "warn" : "good"],
    ["Next due", nextMs === Infinity ? "–" : nextMs > nowMs ? relative(nextMs, nowMs) : "now", ""],
    ["Input lag", count(sum(partitions.map((partition) => partition.lag))), ""],
    ["Partitions served", `${served} of ${partitions.length}`, served < partitions.length ? "bad" : "good"],
  ].map(([name, value, tone]) => element("div", "", element("dt", "", name), element("dd", tone, value))));
}

function state({ paused, reasons, detail }) {
  const held = paused ? ["paused"] : reasons;
  const tags = held.map((why) => tag(why, ["paused", "rate-limit"].includes(why) ? "warn" : "bad"));
  return element("span", "", ...(tags.length ? tags : [tag("on time", "good")]), detail && ` ${detail}`);
}

function showStats(stats, nowMs) {
  showTotals(stats, nowMs);
  fill("targets", table([
    ["Topic", "text", (target) => target.target],
    ["Waiting", "number", (target) => count(target.waiting)],
    ["Overdue", "number", (target) => count(target.overdue)],
    ["First due", "", (target) => target.next_due_ms && relative(target.next_due_ms, nowMs)],
    ["State", "text", state],
  ], stats.targets.toSorted((a, b) => b.overdue - a.overdue || b.waiting - a.waiting), "No timers are waiting."));
  fill("partitions", table([
    ["#", "", (partition) => partition.partition],
    ["Worker", "text", (partition) => partition.worker ?? tag("no answer", "bad")],
    ["Waiting", "number", (partition) => partition.worker && count(partition.waiting)],
    ["Lag", "number", (partition) => partition.worker && count(partition.lag)],
  ], stats.partitions, ""));
}

function showDue({ start_ms: startMs, bar_ms: barMs, counts, later, is_estimate: isEstimate }) {
  const about = isEstimate ? "about " : "", peak = Math.max(...counts), isLong = barMs > 3_600_000;
  const bars = counts.map((value, index) => {
    const atMs = startMs + index * barMs, time = clock(atMs);
    const label = isLong || (time === "00:00" && barMs > 60_000) ? day(atMs) : time;
    const minutes = atMs / 60_000 - new Date(atMs).getTimezoneOffset();
    const isRound = isLong ? index % 8 === 0 : minutes % (barMs > 60_000 ? 360 : 10) < barMs / 60_000;
    return { value, label: isRound && label, title: `${about}${count(value)} due in the ${duration(barMs)} from ${instant(atMs)}` };
  });
  const peakMs = startMs + counts.indexOf(peak) * barMs;
  $("peak").textContent = [
    peak ? `Peak: ${about}${count(peak)} in the ${duration(barMs)} from ${day(peakMs)} ${clock(peakMs)}` : "Nothing in this span",
    later && `${about}${count(later)} due later`,
  ].filter(Boolean).join(" · ");
  fill("due", barChart(bars, $("due").clientWidth, `Timers by due time; ${$("peak").textContent}`));
}

function showLateness({ bounds_ms: boundsMs, counts }) {
  const total = sum(counts), edges = [0, ...boundsMs];
  const name = (index) => (index < boundsMs.length ? `within ${duration(boundsMs[index])}` : `over ${duration(edges[index])}`);
  const most = counts.findIndex((_, index) => sum(counts.slice(0, index + 1)) >= 0.99 * total);
  $("lateness-note").textContent = total ? `99% ${name(most)}, of ${count(total)} from this worker` : "This worker has delivered nothing yet";
  const bars = counts.map((value, index) => ({ value, label: duration(edges[index]), title: `${count(value)} ${name(index)}` }));
  fill("lateness", barChart(bars, $("lateness").clientWidth, `Deliveries by lateness; ${$("lateness-note").textContent}`));
}

function showLetters({ letters, shows_keys: showsKeys, has_token: hasToken }) {
  const hint = hasToken ? "the token" : "DELAY_PLUGIN_HTTP_TOKEN set on the worker";
  $("letters-note").textContent = showsKeys ? "" : `keys, ids, messages and search need ${hint}`;
  const keyed = [["Key", "text", (letter) => letter.key], ["Id", "text", (letter) => letter.id], ["Message", "prose", (letter) => letter.message]];
  fill("letters", table([
    ["Written", "", (letter) => instant(letter.written_ms)],
    ["Reason", "", (letter) => tag(letter.reason, letter.is_failure ? "bad" : "warn")],
    ["Target", "text", (letter) => letter.target],
    ...(showsKeys ? keyed : [["Source", "text", (letter) => letter.source]]),
  ], letters.latest ?? [], letters.error ?? (letters.latest ? "None." : "Not known yet.")));
}

function show(view) {
  document.title = `${view.name} · delay-plugin`;
  $("name").textContent = view.name;
  $("updated").textContent = `as of ${instant(view.now_ms)}`;
  $("search").hidden = !view.shows_keys;
  $("unlock").hidden = view.shows_keys || !view.has_token;
  const refused = token && !view.shows_keys ? "That is not the token." : "";
  showProblem(refused || view.stats.error || view.due.error || leftOut(view.stats.missing));
  if (view.stats.targets) showStats(view.stats, view.now_ms);
  if (view.due.counts) showDue(view.due);
  showLateness(view.lateness);
  showLetters(view);
}

async function refresh() {
  const mine = ++refreshes;
  try {
    const view = document.hidden && latest ? latest : await get("api/overview", { span });
    if (mine === refreshes) show((latest = view));
  } catch (error) {
    showProblem(`The worker does not answer, so what is shown may be out of date. ${error.message}`);
  }
  setTimeout(() => mine === refreshes && refresh(), REFRESH_MS);
}

async function search(text, mine) {
  if (mine !== searches) return;
  try {
    const found = await get("api/search", { text });
    if (mine !== searches) return;
    if (found.error) throw new Error(found.error);
    $("search-note").textContent = `${found.is_full ? "The first " : ""}${found.timers.length} found. ${leftOut(found.missing)}`;
    fill("found", table([
      ["Due", "", (timer) => `${instant(timer.due_ms)} (${relative(timer.due_ms, latest.now_ms)})`],
      ["Target", "text", (timer) => timer.target],
      ["Key", "text", (timer) => timer.key],
      ["Id", "text", (timer) => timer.id],
      ["Repeats", "", (timer) => timer.repeat],
      ["Bytes", "number", (timer) => timer.value_bytes],
      ["Headers", "text", (timer) => timer.headers.join("\n")],
    ], found.timers, "No waiting timer has exactly this key or id."));
  } catch (error) {
    if (error.status === 429) setTimeout(search, 1000, text, mine);
    else $("search-note").textContent = error.message;
  }
}

$("search").addEventListener("submit", (event) => {
  event.preventDefault();
  $("results").hidden = false;
  $("search-note").textContent = "Searching…";
  $("found").replaceChildren();
  search($("search-text").value, ++searches);
});

$("search-text").addEventListener("input", () => ($("results").hidden ||= !$("search-text").value));

$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header cannot carry other characters, and no token has them.
  token = $("token").value.trim().replace(/[^!-~]/g, "?");
  $("unlock").reset();
  refresh();
});

for (const [name, label] of Object.entries(SPANS)) {
  const button = Object.assign(element("button", "", label), { id: `span-${name}`, ariaPressed: name === span });
  button.addEventListener("click", () => {
    span = name;
    for (const other of $("ranges").children) other.ariaPressed = other === button;
    refresh();
  });
  $("ranges").append(button);
}

addEventListener("resize", () => latest && show(latest));
refresh();
