// The experts. They read only the goal and the page, except that the cue tasks' expert remembers the cue.
// Each lists its task's steps, with whether each is done already, so it can take over from any state.
// The last step ends the episode. Python finds the tasks by their lines in EXPERTS.
(() => {
  const all = (selector, within = document) => [...(within?.querySelectorAll(selector) ?? [])];
  const one = (selector, within) => all(selector, within)[0];
  const shown = (element) => !!element?.checkVisibility();
  const named = (selector, text) => all(selector).find((element) => element.textContent.trim() === text);
  const quoted = (goal) => [...goal.matchAll(/"(.*?)"/g)].map((found) => found[1]);

  const click = (element, done = false) => ({ element, done });
  const write = (element, text) => ({ element, text, done: element?.value === text });
  const submit = () => click(one("#subbtn"));
  const choices = (goal) => {
    const wanted = goal.match(/^Select (.*) and click/)[1].split(", ");
    return all("#area label").map((label) => [one("input", label), wanted.includes(label.textContent)]);
  };
  const boxes = (goal) => [
    ...choices(goal).filter(([box, on]) => on || box.checked).map(([box, on]) => click(box, box.checked === on)),
    submit(),
  ];

  function tabs(goal) {
    const links = all(".alink").filter((link) => link.textContent === quoted(goal)[0]), link = links.find(shown) ?? links[0];
    return [click(one(`a[href="#${link.closest("[id^=tabs-]").id}"]`), shown(link)), click(link)];
  }

  function socialMedia(goal) {
    const post = named(".username", goal.match(/user (\S+),/)[1]).closest(".media"), action = quoted(goal)[0];
    const item = all("li", post).find((each) => each.textContent.startsWith(action));
    if (item) return [click(one(".more", post), shown(item)), click(item)];
    const button = one(`.${action.toLowerCase()}`, post), menu = all(".controls ul").find(shown);
    return menu ? [click(menu.previousElementSibling), click(button)] : [click(button)]; // a menu may cover it
  }

  function email(goal) {
    const [, sender, order] = goal.match(/by (.+?) and (.*)/), form = order.match(/^(reply|forward)/)?.[0];
    const threads = all("#main .email-thread").filter((each) => one(".email-sender", each).textContent === sender);
    const open = !!form && one("#email .email-sender")?.textContent === sender;
    const astray = ["#search-cancel", ...["reply", "forward"].filter((each) => !open || each !== form).map((each) => `#close-${each}`)];
    const exit = [...astray, ...(open ? [] : ["#close-email"])].map((selector) => one(selector)).find(shown);
    if (exit) return [click(exit)];
    if (!form) return [click(one(order.includes("trash") ? ".trash" : ".star", threads[0]))];
    return [
      click(one(".email-sender", threads[0]), open),
      click(one(`#email .email-${form} .icon`), !!one(`#${form}`)),
      form === "reply" ? write(one("#reply-text"), quoted(order)[0]) : write(one(".forward-sender"), order.match(/email to (.+)\.$/)[1]),
      click(one(`#send-${form}`)),
    ];
  }

  function recall() {
    const lag = +core.QueryString.lag, passed = Array.from({ length: lag }, (_, screen) => screen < lag - screensLeft);
    const steps = [...passed.map((done) => click(one("#area div"), done)), click(one(`.choice[title=${cue}]`))];
    return [{ ...steps[0], thought: cue }, ...steps.slice(1)];
  }

  const EXPERTS = {
    "click-test": () => [submit()],
    "click-test-2": () => [submit()],
    "click-button": (goal) => [click(named("#area button", quoted(goal)[0]))],
    "click-button-sequence": () => [click(one("#subbtn"), buttonsPushed.length > 0), click(one("#subbtn2"))],
    "click-link": (goal) => [click(named(".alink", quoted(goal)[0]))],
    "click-dialog": () => [click(one("button.ui-button"))],
    "click-checkboxes": boxes,
    "click-checkboxes-large": boxes,
    "click-option": (goal) => [...choices(goal).filter(([, on]) => on).slice(0, 1).map(([box]) => click(box, box.checked)), submit()],
    "click-collapsible": () => [click(one("#area h3"), shown(one(".ui-accordion-content"))), submit()],
    "click-tab": (goal) => [click(one(`a[href="#tabs-${goal.match(/#(\d)/)[1]}"]`))],
    "click-tab-2": tabs,
    "focus-text": () => [click(one("#tt"))],
    "focus-text-2": (goal) => [click(one(`#tt${goal.match(/\d/)[0]}`))],
    "enter-text": (goal) => [write(one("#tt"), quoted(goal)[0]), submit()],
    "enter-password": (goal) => [...["#password", "#verify"].map((id) => write(one(id), quoted(goal)[0])), submit()],
    "login-user": (goal) => [write(one("#username"), quoted(goal)[0]), write(one("#password"), quoted(goal)[1]), submit()],
    "social-media": socialMedia,
    "email-inbox": email,
  };

  // Returns the centre of the most central cell of the grid at which a click would reach the element, if there is one.
  function cell(element, grid) {
    const middles = Array.from({ length: grid }, (_, index) => Math.round((1000 * (index + 0.5)) / grid));
    const box = element.getBoundingClientRect(), pixels = ([x, y]) => [(x * innerWidth) / 1000, (y * innerHeight) / 1000];
    const off = ([x, y]) => Math.max(Math.abs(x - box.left - box.width / 2) / box.width, Math.abs(y - box.top - box.height / 2) / box.height);
    const cells = middles.flatMap((x) => middles.map((y) => [x, y])).filter((each) => off(pixels(each)) < 0.5);
    const far = (each) => Math.hypot(pixels(each)[0] - box.left - box.width / 2, pixels(each)[1] - box.top - box.height / 2);
    return cells.sort((a, b) => far(a) - far(b)).find((each) => element.contains(document.elementFromPoint(...pixels(each))));
  }

  // Returns the call for a step. To click by coordinates, an element that is out of sight must first be scrolled to.
  function call({ element, text }, { byElement, grid, keystrokes }) {
    if (keystrokes && text !== undefined && element === document.activeElement) {
      const key = text.startsWith(element.value) ? text[element.value.length] : "Backspace";
      return ["press_keys", { keys: key === " " ? "Space" : key }];
    }
    const [name, typed] = text === undefined || keystrokes ? ["click", {}] : ["write", { text }];
    if (byElement) return [name, { element: turnlab.number(element), ...typed }];
    const point = turnlab.reach(element);
    if (!point) return ["scroll", { direction: element.getBoundingClientRect().top < 105 ? "up" : "down" }];
    const [x, y] = (grid && cell(element, grid)) || [(1000 * point[0]) / innerWidth, (1000 * point[1]) / innerHeight].map(Math.round);
    return [name, { x, y, ...typed }];
  }

  turnlab.advise = (episode) => {
    const expert = episode.name.startsWith("recall-cue") ? recall : EXPERTS[episode.name];
    if (!expert) return {};
    const steps = expert(episode.goal), step = steps.find((each) => !each.done);
    return { progress: steps.filter((each) => each.done).length / steps.length, next: call(step, episode), thought: step.thought };
  };
})();
