// Draws every chart: those that a template gives as data-figure, and Dash's.
// plotly/ holds the unchanged files of npm's plotly.js-cartesian-dist-min, which starts in a third of the full library's time.

// Plotly is many times the size of all else, so no page waits for it, and one without a chart never loads it.
let plotlyLoaded;
function loadPlotly() {
  return (plotlyLoaded ??= new Promise((resolve) => {
    const onload = () => {
      resolve(Plotly.react);
      Plotly.react = drawInTurn;
    };
    const src = document.querySelector("meta[name=plotly]").content;
    document.head.append(Object.assign(document.createElement("script"), { src, onload }));
  }));
}

// Charts on the screen are drawn at once, and the others one by one while the browser is idle.
const whenIdle = () => new Promise((go) => window.requestIdleCallback?.(go, { timeout: 500 }) ?? setTimeout(go));
let offScreenTurn = Promise.resolve();
async function drawInTurn(element, figure) {
  const react = await loadPlotly();
  const { top, bottom } = element.getBoundingClientRect();
  if (bottom < 0 || top > innerHeight) {
    await (offScreenTurn = offScreenTurn.then(whenIdle));
  }
  if (element.isConnected) await react(element, figure);
}

// Dash draws through Plotly.react. If it found no Plotly, it would load the full library itself.
window.Plotly = { react: drawInTurn };

function drawCharts(root) {
  if (root.querySelector("[data-charts]")) loadPlotly();
  root.querySelectorAll("[data-figure]").forEach((element) => drawInTurn(element, JSON.parse(element.dataset.figure)));
}

// A chart listens to the window, so one that is only removed would never be freed.
function purgeCharts(root) {
  root.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
}

// Plotly measures in pixels, so the stylesheet enlarges its charts by as much as the type has grown.
function scaleCharts() {
  const root = document.documentElement;
  root.style.setProperty("--scale", parseFloat(getComputedStyle(root).fontSize) / 16);
}
addEventListener("resize", scaleCharts);
scaleCharts();
