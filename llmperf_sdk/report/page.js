(() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const figures = JSON.parse(document.getElementById("figures").textContent);
  const config = {
    displaylogo: false,
    showSendToCloud: false,
    modeBarButtonsToRemove: ["select2d", "lasso2d"],
  };

  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;

  // A label that would lie over an earlier one goes under its point, or else is left to the hover box.
  function placeLabels(box) {
    const taken = [];
    for (const label of all(".textpoint text", box)) {
      const fits = ["none", "0 25px"].some(shift => {
        label.style.translate = shift;
        return !taken.some(other => overlap(label.getBoundingClientRect(), other));
      });
      label.style.visibility = fits ? "" : "hidden";
      if (fits) taken.push(label.getBoundingClientRect());
    }
  }

  // Plotly spaces a logarithmic axis's numbers without regard to their width. Powers of ten are kept first.
  function thinTicks(box) {
    const isRound = tick => /^[0.]*1[0,]*$/.test(tick.textContent);
    const taken = [];
    for (const tick of all(".xtick text", box).sort((a, b) => isRound(b) - isRound(a))) {
      const {left, right} = tick.getBoundingClientRect();
      const fits = !taken.some(other => left < other.right + 5 && other.left < right + 5);
      tick.style.visibility = fits ? "" : "hidden";
      if (fits) taken.push({left, right});
    }
  }

  function tidy(box) {
    placeLabels(box);
    thinTicks(box);
  }

  // Printing does not wait for promises, so this must be done when it returns.
  function fit() {
    for (const table of all(".table")) {
      table.classList.remove("tight", "stacked");
      if (table.scrollWidth > table.clientWidth) table.classList.add("tight");
      if (table.scrollWidth > table.clientWidth) table.classList.replace("tight", "stacked");
    }
    for (const box of all(".plot")) {
      if (box.layout.width !== box.clientWidth) Plotly.relayout(box, {width: box.clientWidth});
      tidy(box);
    }
  }

  all(".plot").forEach((box, n) => {
    const {data, layout} = figures[n];
    Plotly.newPlot(box, data, {...layout, width: box.clientWidth}, config);
    box.on("plotly_afterplot", () => tidy(box));
    // Plotly would take a swipe for a zoom. A tap still reaches it, as a click.
    box.addEventListener("touchstart", event => event.stopPropagation(), {capture: true, passive: true});
  });

  for (const button of all(".legend button")) {
    button.addEventListener("click", () => {
      const visible = button.ariaPressed !== "true";
      button.ariaPressed = visible;
      for (const box of all(".plot", button.closest("figure"))) {
        const own = box.data.flatMap((trace, n) => (trace.legendgroup === button.dataset.group ? [n] : []));
        if (own.length) Plotly.restyle(box, {visible}, own);
      }
    });
  }

  let closed = [];
  function layOutForPaper(isPaper) {
    if (isPaper) closed = all("details:not([open])");
    for (const details of closed) details.open = isPaper;
    document.documentElement.classList.toggle("paper", isPaper);
    fit();
  }

  fit();
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(document.querySelector("main"));
  addEventListener("beforeprint", () => layOutForPaper(true));
  addEventListener("afterprint", () => layOutForPaper(false));
})();
