// The functions that Python calls in a page, to list its elements and to point at one. An environment may add `turnlab.facts`.
(() => {
  const FIELDS = /^(INPUT|TEXTAREA|SELECT)$/, WHOLE = /^(A|BUTTON|OPTION)$/;
  let numbers = new Map(), elements = [], leaving = false;
  window.navigation?.addEventListener("navigate", (event) => (leaving = !event.destination.sameDocument));
  window.navigation?.addEventListener("navigateerror", () => (leaving = false));

  const still = new CSSStyleSheet(); // stops animations, so that a screenshot does not depend on when it is taken
  still.replaceSync(`
    * { caret-color: transparent !important; transition: none !important; animation: none !important }
    /* A native drop-down opens outside the page, where no click can reach. This one opens within it. */
    select:not([multiple], [size]), select:not([multiple], [size])::picker(select) { appearance: base-select; font: 13px Arial }
    select:not([multiple], [size]), select:not([multiple], [size]) option { min-block-size: 0; padding: 1px 3px; border-radius: 2px }
  `);
  document.adoptedStyleSheets = [still];

  // An event that nothing listens for need not be sent. A listener anywhere counts, even one that has been removed.
  const MOVES = ["move", "over", "enter", "out", "leave", "rawupdate"].flatMap((name) => [`mouse${name}`, `pointer${name}`]);
  const KEYS = ["keydown", "keypress", "keyup", "beforeinput", "textInput", "input"];
  const listened = new Set(), listen = EventTarget.prototype.addEventListener;
  EventTarget.prototype.addEventListener = function (kind) { listened.add(kind); return listen.apply(this, arguments); };
  const hears = (kinds, target) =>
    kinds.some((kind) => listened.has(kind) || target?.[`on${kind}`]) || (!!target && target !== window && hears(kinds, target.parentNode ?? window));

  const tidy = (text) => text.replace(/\s+/g, " ").trim().slice(0, turnlab.longestText ?? 200);
  const number = (element) => numbers.get(element) ?? (numbers.set(element, elements.push(element)), elements.length);

  const chosen = (list) => [...list.selectedOptions].map((option) => tidy(option.text));

  function named(element, text = FIELDS.test(element.tagName) ? "" : tidy(element.textContent)) {
    const tag = element.tagName.toLowerCase(), kind = tag === "input" ? element.type : tag;
    const hint = text || ["aria-label", "alt", "placeholder", "title"].map((name) => element.getAttribute(name)).find(Boolean);
    if (hint) return `${kind} ${JSON.stringify(tidy(hint))}`;
    return kind + (element.id ? `#${element.id}` : element.classList[0] ? `.${element.classList[0]}` : "");
  }

  function state(element) {
    if (element instanceof HTMLSelectElement) {
      const options = [...element.options].slice(0, 50).map((option) => tidy(option.text));
      const kind = element.multiple ? " multiple" : element.options[0]?.checkVisibility() && element.size < 2 ? " open" : "";
      return `${kind} chosen=${JSON.stringify(chosen(element))} options=${JSON.stringify(options)}`;
    }
    if (/^(checkbox|radio)$/.test(element.type)) return element.checked ? " checked" : "";
    return FIELDS.test(element.tagName) && element.value ? ` value=${JSON.stringify(element.value.slice(0, 1000))}` : "";
  }

  function list(element, seen, text) {
    const box = element.getBoundingClientRect(), x = (box.left + box.right) / 2, y = (box.top + box.bottom) / 2;
    if (turnlab.unseen?.(box)) return;
    if (!box.width || !box.height || element === document.body) return text && seen.lines.push(JSON.stringify(text));
    seen.lines.push(`[${number(element)}] ${named(element, text)}${state(element)}${element.disabled ? " disabled" : ""}`);
    seen.elements.push([number(element), Math.round((1000 * x) / innerWidth), Math.round((1000 * y) / innerHeight)]);
  }

  // Leaves are numbered, and so is an element with one text beside its children. Other text is only shown.
  function walk(element, seen) {
    if (element === turnlab.unlisted || !element.checkVisibility({ visibilityProperty: true })) return;
    seen.scroll += element.scrollTop + 4096 * element.scrollLeft;
    if (FIELDS.test(element.tagName) || WHOLE.test(element.tagName) || !element.childElementCount) return list(element, seen);
    const texts = [...element.childNodes].filter((child) => child instanceof Text && tidy(child.data));
    for (const child of element.childNodes) {
      if (child instanceof Element) walk(child, seen);
      else if (texts.length === 1 && child === texts[0]) list(element, seen, tidy(child.data));
      else if (texts.includes(child) && !turnlab.unseen?.(element.getBoundingClientRect())) seen.lines.push(JSON.stringify(tidy(child.data)));
    }
  }

  // Returns a point at which a click would reach the element, as near its centre as possible, if there is one.
  function reach(element) {
    for (const box of element.getClientRects())
      for (const down of [0.5, 0.25, 0.75, 0.05, 0.95])
        for (const across of [0.5, 0.25, 0.75, 0.05, 0.95]) {
          const x = Math.floor(box.left + across * box.width) + 0.5, y = Math.floor(box.top + down * box.height) + 0.5;
          if (element.contains(document.elementFromPoint(x, y))) return [x, y];
        }
  }

  Object.assign(turnlab, {
    number,
    listen: listen.bind(document), // adds a listener of turnlab's, which does not count as the page's
    reach,
    forget() { numbers = new Map(); elements = []; },
    stay() { leaving = false; },
    canGoBack: () => history.length > 2 && (window.navigation?.canGoBack ?? true), // the first entry is the blank tab
    selected() {
      const field = document.activeElement;
      return field?.selectionEnd ? field.value.slice(field.selectionStart, field.selectionEnd) : String(getSelection());
    },

    look(ms) {
      if (leaving || document.readyState !== "complete") return null;
      turnlab.pass(ms);
      const seen = { lines: [], elements: [], scroll: document.scrollingElement?.scrollTop + 4096 * scrollX };
      if (document.body) walk(document.body, seen);
      const focus = document.activeElement;
      const value = focus instanceof HTMLSelectElement ? chosen(focus) : focus?.isContentEditable ? focus.innerText : focus?.value;
      return { ...seen, url: location.href, focus: numbers.get(focus), value, facts: turnlab.facts?.() };
    },

    // Takes an element's number, or coordinates from 0 to 1000, and returns the point in pixels and what is there.
    // A list is focused, and not clicked, before it is written to: a click would open it or choose from it.
    aim(place, writing) {
      let point = place.length && [(place[0] * innerWidth) / 1000, (place[1] * innerHeight) / 1000];
      if (!point) {
        const element = elements[place - 1];
        if (!element?.isConnected || !element.checkVisibility()) return null;
        if (!reach(element)) element.scrollIntoView({ block: "center", inline: "nearest", behavior: "instant" });
        const box = element.getBoundingClientRect();
        point = reach(element) ?? [(box.left + box.right) / 2, (box.top + box.bottom) / 2];
      }
      point = [Math.min(point[0], innerWidth - 0.5), Math.min(point[1], innerHeight - 0.5)];
      const hit = document.elementFromPoint(...point), target = hit?.closest("a, button") ?? hit;
      const plain = target && (!target.childElementCount || numbers.has(target) || FIELDS.test(target.tagName) || WHOLE.test(target.tagName));
      const list = hit?.closest("select"), moves = !!list || hit?.tagName === "IFRAME" || hears(MOVES, hit);
      if (writing) list?.focus();
      return [...point, plain && target !== document.body ? named(target).slice(0, 80) : "the page", moves, !!list];
    },

    // Selects the focused field's text, so that typing replaces it. A list cannot be typed into, so it is set.
    ready(text) {
      const field = document.activeElement?.closest("select") ?? document.activeElement;
      if (field instanceof HTMLSelectElement) {
        const option = [...field.options].find((each) => tidy(each.text) === tidy(text));
        if (!option) return ["no option", ""];
        option.selected = true;
        for (const kind of ["input", "change"]) field.dispatchEvent(new Event(kind, { bubbles: true }));
        return ["chosen", named(field)];
      }
      if (!field?.matches(":read-write")) return ["no field", ""];
      if (/^(date|time|month|week)/.test(field.type)) field.blur(), field.focus(); // back to its first part
      else field.select ? field.select() : getSelection().selectAllChildren(field);
      return [/^(text|password|textarea)$/.test(field.type) && !hears(KEYS, field) ? "no key listener" : "ready", named(field)];
    },
  });
})();
