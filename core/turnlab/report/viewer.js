// The page's viewer of episodes. All that a model or an environment wrote goes in as text, never as markup.
// The address holds the choice, as in #episodes?arm=dense&seed=0, and `draw` makes both menus and episodes from it.
// formats.py puts `arms` before this file: the result of Episodes.for_viewer in episodes.py.
const viewer = document.getElementById("viewer");
const menus = [...document.querySelectorAll("#menus select")];
const SMALLEST_SCALE = 0.01; // a run whose advantages are all rounding errors stays unpainted

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

const signed = (value) => (value === null ? "none" : (value > 0 ? "+" : "") + Number(value.toPrecision(3)));
const colour = (share) => `rgba(${share > 0 ? "1, 115, 178" : "213, 94, 0"}, ${0.5 * Math.abs(share)})`;
const ending = ({ end, outcome }) => end.replaceAll("_", " ") + (outcome && outcome !== end ? ` (${outcome})` : "");

// Returns the address of what the menus show, with any further entries.
function address(...more) {
  const chosen = menus.filter((menu) => menu.length).map((menu) => [menu.name, menu.value]);
  return `#episodes?${new URLSearchParams([...chosen, ...more])}`;
}

// Fills a menu with [value, item] pairs, and returns the item that is wanted, or else the one at `otherwise`.
function choose(wanted, name, options, otherwise = 0) {
  const menu = menus.find((each) => each.name === name);
  menu.replaceChildren(...options.map(([value]) => new Option(value, value)));
  const index = options.findIndex(([value]) => String(value) === wanted.get(name));
  menu.selectedIndex = index < 0 ? otherwise : index;
  return options[menu.selectedIndex][1];
}

// Adds a column to a group, under a link to itself that names its run.
function drawEpisode(group, { name, heading, note, turns, last }, scale) {
  const column = add(group, "article");
  add(column, "a", name, "faint").href = address(["episode", viewer.querySelectorAll("article").length - 1]);
  add(column, "h3", heading);
  if (note) add(column, "p", note, "task faint");
  const list = Object.assign(add(column, "ol"), { start: 0 });
  for (const { observation, screen, points, reasoning, action, reward, advantage } of turns) {
    const item = add(list, "li");
    if (advantage) item.style.background = colour(advantage / scale);
    add(item, "samp", observation);
    if (screen) {
      const frame = add(item, "span", "", "screen");
      Object.assign(add(frame, "img"), { src: `data:image/png;base64,${screen}`, alt: "What the policy saw" });
      for (const [x, y] of points) Object.assign(add(frame, "i").style, { left: `${x / 10}%`, top: `${y / 10}%` });
    }
    if (reasoning) add(item, "samp", reasoning, "reasoning");
    add(item, "kbd", action);
    if (scale) add(item, "small", `reward ${signed(reward)}, advantage ${signed(advantage)}`);
  }
  if (last) add(column, "samp", last);
}

// Draws one update's groups. All the updates of a run share one scale of colours.
function drawTraining(wanted, arm, run) {
  const updates = run.updates.map((each) => [each.update, each]);
  const { update, episodes, screens, batch } = choose(wanted, "update", updates, updates.length - 1);
  const allTurns = run.updates.flatMap((each) => each.episodes).flatMap((episode) => episode.turns);
  const scale = allTurns.reduce((largest, turn) => Math.max(largest, Math.abs(turn[4] || 0)), SMALLEST_SCALE);
  const key = Object.assign(add(viewer, "p", `${batch} A turn's advantage made it less or more likely: `), { id: "key" });
  for (const share of [-1, -0.5, 0, 0.5, 1]) add(key, "span", signed(share * scale)).style.background = colour(share);

  const ungrouped = new Set(episodes.map((episode) => episode.group)).size === episodes.length;
  let group;
  episodes.forEach((episode, index) => {
    const task = `Task ${episode.task}: ${episode.goal}`;
    if (!group || (!ungrouped && episode.group !== episodes[index - 1].group)) {
      if (!ungrouped) add(viewer, "p", task, "task");
      group = add(viewer, "div", "", "group");
    }
    const turns = episode.turns.map(([observation, reasoning, action, reward, advantage, screen, points]) => (
      { observation, reasoning, action, reward, advantage, screen: screens[screen], points }
    ));
    const name = `${arm.name}, seed ${run.seed}, update ${update}`;
    const heading = `${ending(episode)}, return ${signed(episode.return)}`;
    drawEpisode(group, { name, heading, note: ungrouped && task, turns, last: episode.last }, scale);
  });
}

// Returns an arm's attempt at a test task, by the run with this seed if that has one, and otherwise by its first.
function attempt(arm, seed, testName, task) {
  const found = arm.runs.flatMap((run) => {
    const test = run.tests.find((each) => each.name === testName);
    const sample = test?.samples.find((each) => each.task === task);
    return sample ? [{ arm, run, test, sample, when: "after" }] : [];
  });
  return found.find(({ run }) => run.seed === seed) ?? found[0];
}

// Draws a run's first attempt at a test task, beside those of other arms or its own before RL.
function drawTest(wanted, arm, run, test) {
  const { task, goal } = choose(wanted, "task", test.samples.map((each) => [each.task, each]));
  const own = attempt(arm, run.seed, test.name, task);
  const others = arms.flatMap((each) => (each !== arm && attempt(each, run.seed, test.name, task)) || []);
  const beside = choose(wanted, "beside", [
    ...(others.length ? [["the other arms", others]] : []),
    ...(arm.trained ? [["itself before RL", [{ ...own, when: "before" }]]] : []),
    ...others.map((each) => [each.arm.name, [each]]),
    ["no other episode", []],
  ]);
  add(viewer, "p", `Task ${task}: ${goal}`, "task");
  const lacking = arms.length - 1 - others.length;
  if (lacking) add(viewer, "p", `This page has no attempt at this task by ${lacking} other arm(s).`, "faint");
  const group = add(viewer, "div", "", "group");
  for (const { arm, run, test, sample, when } of [own, ...beside]) {
    const weights = when === "after" && test.update !== null ? `at update ${test.update}` : `${when} RL`;
    const name = `${arm.name}, seed ${run.seed}${arm.trained ? `, ${weights}` : ""}`;
    const [before, after] = [sample.before, sample.after].map(({ end }) => (end === "won" ? "won" : "not won"));
    const kind = arm.trained ? `${before} before RL, and ${after} after` : after;
    const count = `At the first attempt, ${sample.alike} of ${sample.of} tasks were ${kind}.`;
    const note = sample.goal === goal ? count : `${sample.goal}\n${count}`;
    const turns = sample[when].turns.map(([observation, action, screen, points]) => ({ observation, action, screen, points }));
    drawEpisode(group, { name, heading: ending(sample[when]), note, turns, last: sample[when].last });
  }
}

function draw(hash) {
  const wanted = new URLSearchParams(hash.split("?")[1]);
  for (const each of [viewer, ...menus]) each.replaceChildren();
  const arm = choose(wanted, "arm", arms.map((each) => [each.name, each]));
  const run = choose(wanted, "seed", arm.runs.map((each) => [each.seed, each]));
  const splits = run.tests.map((each) => [`test set: ${each.name}`, each]);
  const test = choose(wanted, "split", run.updates.length ? [["training", null], ...splits] : splits);
  if (test) drawTest(wanted, arm, run, test);
  else drawTraining(wanted, arm, run);
  for (const menu of menus) menu.parentElement.hidden = !menu.length;
  document.querySelector("nav a[href^='#episodes']").href = address();
  return wanted;
}

// Shows what the address names. A link to another part of the page leaves the viewer as it is.
function followAddress() {
  const isChoice = location.hash.startsWith("#episodes");
  if (location.hash && !isChoice && menus[0].length) return;
  const wanted = draw(location.hash);
  if (menus.some((menu) => wanted.has(menu.name) && wanted.get(menu.name) !== menu.value)) {
    viewer.prepend(add(viewer, "h3", "This page lacks the episodes that the address names, and shows others."));
    wanted.delete("episode");
  }
  const episode = viewer.querySelectorAll("article")[wanted.get("episode")];
  episode?.setAttribute("aria-current", "true");
  if (isChoice) (episode ?? viewer.parentElement).scrollIntoView();
}

if (arms.length) {
  for (const menu of menus) {
    menu.addEventListener("change", () => {
      draw(address()); // the later menus keep their choices where they can, so that arms are compared at one update
      history.pushState(null, "", address());
    });
  }
  addEventListener("popstate", followAddress); // after Back, Forward and any link within the page
  followAddress();
}
for (const image of document.querySelectorAll("figure div img")) {
  image.addEventListener("click", () => image.classList.toggle("enlarged"));
}
