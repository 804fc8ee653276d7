// This script replaces clock.js, since a live site runs on real time. Only elements in view are listed.
window.turnlab = {
  frame: () => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(() => drawn()))),
  pass: (ms) => new Promise((passed) => setTimeout(passed, ms)),
  longestText: 2000,
  unseen: (box) => box.bottom < 0 || box.top >= innerHeight || box.right < 0 || box.left >= innerWidth,
  facts() {
    const page = document.scrollingElement;
    const below = page ? page.scrollHeight - page.scrollTop - innerHeight > 1 : false;
    return { title: document.title, text: document.body?.innerText?.slice(0, 1001) ?? "", above: scrollY > 0, below };
  },
};
