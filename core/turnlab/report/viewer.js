// The report's viewer of training episodes. All that a model or an environment wrote goes in as text, never as markup.
const arms = JSON.parse(document.getElementById("rollout-data").textContent);
const [armMenu, seedMenu, updateMenu, groups] = ["arm", "seed", "update", "groups"].map((name) =>
  document.getElementById(`viewer-${name}`),
);

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// Keeps the choice where the new list has it, so that arms can be compared at one update.
function fill(menu, labels, otherwise) {
  const before = menu.selectedOptions[0]?.text;
  menu.replaceChildren(...labels.map((label) => new Option(label)));
  menu.selectedIndex = labels.map(String).includes(before) ? labels.map(String).indexOf(before) : otherwise;
}

const signed = (value) => (value > 0 ? "+" : "") + Number(value.toPrecision(3));

function drawTurn(list, [observation, reasoning, action, reward, advantage, screen, points], screens, largest) {
  const item = add(list, "li");
  if (advantage) {
    const strength = (0.5 * Math.abs(advantage)) / largest;
    item.style.background = `rgba(${advantage > 0 ? "1, 115, 178" : "213, 94, 0"}, ${strength})`;
  }
  add(item, "samp", observation);
  if (screen !== undefined) {
    const frame = add(item, "span", "", "screen");
    Object.assign(add(frame, "img"), { src: `data:image/png;base64,${screens[screen]}`, alt: "screenshot" });
    for (const [x, y] of points) Object.assign(add(frame, "i").style, { left: `${x / 10}%`, top: `${y / 10}%` });
  }
  if (reasoning) add(item, "samp", reasoning, "reasoning");
  add(item, "kbd", action);
  add(item, "small", `reward ${signed(reward)}, advantage ${advantage === null ? "none" : signed(advantage)}`);
}

function draw() {
  const runs = arms[armMenu.selectedIndex].runs;
  fill(seedMenu, runs.map((run) => run.seed), 0);
  const updates = runs[seedMenu.selectedIndex].updates;
  fill(updateMenu, updates.map((each) => each.update), updates.length - 1);
  const { episodes, screens, batch } = updates[updateMenu.selectedIndex];

  groups.replaceChildren();
  add(groups, "p", batch);
  const largest = Math.max(...episodes.flatMap((episode) => episode.turns.map((turn) => Math.abs(turn[4]))));
  const ungrouped = new Set(episodes.map((episode) => episode.group)).size === episodes.length;
  let row;
  episodes.forEach((episode, index) => {
    const task = `Task ${episode.task}: ${episode.goal}`;
    if (!row || (!ungrouped && episode.group !== episodes[index - 1].group)) {
      if (!ungrouped) add(groups, "p", task, "task");
      row = add(groups, "div", "", "group");
    }
    const column = add(row, "div");
    add(column, "h5", `${episode.end.replaceAll("_", " ")}, return ${signed(episode.return)}`);
    if (ungrouped) add(column, "p", task, "task");
    const list = Object.assign(add(column, "ol"), { start: 0 });
    for (const turn of episode.turns) drawTurn(list, turn, screens, largest);
    add(column, "samp", episode.last);
  });
}

fill(armMenu, arms.map((arm) => arm.name), 0);
for (const menu of [armMenu, seedMenu, updateMenu]) menu.addEventListener("change", draw);
draw();
