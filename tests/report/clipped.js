(() => {
  // Lists what sticks out of its frame, and the panels and tick labels that lie over each other.
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const box = node => node.getBoundingClientRect();
  const isOutside = (a, b) => a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
  const overlap = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
  const found = [];
  const note = (fault, node) => found.push(`${fault}: ${node.tagName} ${node.textContent.slice(0, 40)}`);

  // A4 is 794 px wide, and the page asks for margins of 45 px.
  const width = matchMedia("print").matches ? 794 - 2 * 45 : screen.width;
  for (const card of all(".card").filter(card => card.checkVisibility())) {
    if (box(card).right > width + 1) note("off the page", card);
    if (card.scrollWidth > card.clientWidth + 1) note("too wide", card);
  }
  for (const plot of all(".plot")) {
    for (const part of all(".main-svg, .main-svg text, .point", plot)) {
      if (box(part).width && isOutside(box(part), box(plot))) note("cut", part);
    }
    for (const panel of all(".nsewdrag", plot)) if (box(panel).width < 120) note("squeezed", plot);
  }
  for (const figure of all("figure")) {
    for (const selector of [".nsewdrag", ".xtick text, .ytick text, .infolayer text"]) {
      all(selector, figure).filter(part => part.style.visibility !== "hidden").forEach((part, n, parts) => {
        if (parts.slice(0, n).some(other => overlap(box(part), box(other)))) note("overlaps", part);
      });
    }
  }
  return found;
})()
