// Starts an episode of a MiniWoB page as Farama's environment does, and reads how it is going.
(() => {
  const typed = new Set();
  let episode, images;

  // Pictures that style sheets name load on first use, and could miss a screenshot.
  function loadImages() {
    const named = [...document.styleSheets].flatMap((sheet) =>
      [...sheet.cssRules].flatMap((rule) => [...rule.cssText.matchAll(/url\("(.*?)"\)/g)]).map((found) => new URL(found[1], sheet.href ?? location.href).href));
    images = [...new Set(named)].map((src) => Object.assign(new Image(), { src }));
    return Promise.all(images.map((image) => new Promise((done) => (image.onload = image.onerror = done))));
  }

  turnlab.listen("input", (event) => typed.add(event.target), true);
  const fresh = (field) => Object.assign(field.cloneNode(), { value: field.defaultValue });

  turnlab.begin = async (name, seed, options, ms) => {
    if (!images) {
      await loadImages();
      turnlab.pass(ms);
      for (const id of ["reward-display", "click-canvas"]) document.getElementById(id).style.display = "none";
      // Turn off the start button, which would begin another episode, and all that is drawn or logged for people.
      core.startEpisode = core.updateDisplay = core.canvasClear = console.log = () => {};
      document.body.removeEventListener("click", core.canvasDrawClick);
      core.EPISODE_MAX_TIME = 1e9;
    }
    // Where Tab starts from, and what Undo would bring back, outlast a page's own reset.
    for (const field of typed) if (field instanceof HTMLInputElement) field.replaceWith(fresh(field));
    typed.clear();
    document.body.tabIndex = -1;
    document.body.focus({ preventScroll: true });
    document.body.removeAttribute("tabindex");
    document.body.blur();
    for (const element of document.querySelectorAll("html, body, #wrap *")) if (element.scrollTop || element.scrollLeft) element.scrollTo(0, 0);
    turnlab.forget();
    turnlab.unlisted = document.getElementById("query");
    Math.seedrandom(seed);
    core.startEpisodeReal();
    const said = core.getUtterance();
    episode = { name, ...options, goal: said.utterance ?? said, fields: said.fields };
    return turnlab.look(ms);
  };

  // Returns MiniWoB's tree of the page, as recordings have it, but with the numbers that calls use.
  const numbered = ({ tag, ref, classes, text, value, left, top, width, height, children }) => ({
    tag, text, value, left, top, width, height, classes: typeof classes === "string" ? classes : "",
    ref: ref > 0 ? turnlab.number(core.previousDOMInfo[ref]) : ref, children: children.map(numbered),
  });
  const going = () => ({ ...turnlab.advise(episode), ...(episode.dom && { tree: numbered(core.getDOMInfo()), fields: episode.fields }) });

  turnlab.facts = () => episode && { goal: episode.goal, done: WOB_DONE_GLOBAL, reward: WOB_RAW_REWARD_GLOBAL, ...(WOB_DONE_GLOBAL || going()) };
})();
