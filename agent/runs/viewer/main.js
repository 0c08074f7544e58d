// Reads the page's data, and wires up the controls and keys.

const COLOURS = 6;
const [page] = readBlocks("page");
const runs = readBlocks("run").map((run, number) => ({ ...run, number, colour: `colour${number % COLOURS}` }));

function showRun(run) {
  document.title = `${run.run} · Workings`;
  runs.forEach((each) => byId("runs").children[each.number].setAttribute("aria-pressed", each === run));
  showOverview(run, runs);
  showExplorer(run, openId() ?? page.task);
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

const PAGE_KEYS = {
  "/": () => byId("search").select(),
  r: () => showRun(after(runs, view.run, 1)),
  t: switchTheme,
};
const TASK_KEYS = {
  j: () => openTask(view.place + 1),
  k: () => openTask(view.place - 1),
  l: () => moveRollout(1),
  h: () => moveRollout(-1),
  b: moveBranch,
  m: () => showMask(!view.mask),
};
const LIST_KEYS = { ArrowDown: "j", ArrowUp: "k", ArrowRight: "l", ArrowLeft: "h" };

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.target.id === "search" && event.key === "Enter") byId("tasks").focus();
    return;
  }
  const key = (event.target.id === "tasks" && LIST_KEYS[event.key]) || event.key;
  const onTask = view.found.length > 0 && TASK_KEYS[key];
  if (!onTask && !PAGE_KEYS[key]) return;
  event.preventDefault();
  (onTask || PAGE_KEYS[key])();
  if (onTask) byId("explorer").scrollIntoView({ block: "nearest" });
}

put(
  byId("runs"),
  runs.map((run) => htmlWith("button", { onclick: () => showRun(run) }, runName(run))),
);
byId("theme").addEventListener("click", switchTheme);
byId("filters").addEventListener("input", () => applyFilters(openId()));
byId("tasks").addEventListener("scroll", ({ target: list }) => {
  if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) listUpTo(list.children.length + LISTED);
});
document.addEventListener("keydown", onKey);
showSummary(page.summary, runs);
showRun(runs[0]);
