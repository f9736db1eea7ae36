// Fetches each state from the monitor and puts its parts in their places. What is shown is decided in Python.
const INTERVAL_MS = 75;
const DEADLINE_MS = 2000;
const RETRY_MS = 500;

const wait = (ms) => new Promise((done) => setTimeout(done, ms));

async function get(path) {
  const request = new AbortController();
  const deadline = setTimeout(() => request.abort(), DEADLINE_MS);
  try {
    return await (await fetch(path, { signal: request.signal })).json();
  } finally {
    clearTimeout(deadline);
  }
}

const shown = new Map();

function eachChanged(parts, apply) {
  for (const [name, part] of Object.entries(parts)) {
    const text = JSON.stringify(part), key = `${apply.name} ${name}`;
    if (shown.get(key) !== text) apply(name, part);
    shown.set(key, text);
  }
}

const model = (name) => Bokeh.documents.map((plot) => plot.get_model_by_name(name)).find(Boolean);
const numbers = (column) => Float64Array.from(column, (value) => value ?? NaN);
const setHtml = (id, html) => (document.getElementById(id).innerHTML = html);
const setShown = (id, shown) => (document.getElementById(id).closest("section").hidden = !shown);
const setRange = (name, limits) => model(name).setv(limits);
const setData = (name, { x, y }) => model(name).setv({ data: { x: numbers(x), y: numbers(y) } }, { check_eq: false });

const loadScript = (src) =>
  new Promise((onload, onerror) => document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror })));

async function retried(load) {
  for (;;) {
    try {
      return await load();
    } catch {
      await wait(RETRY_MS);
    }
  }
}

// The numbers show at once. The plots follow when their megabyte of script has crossed a phone's connection.
let hasPlots = false;
(async () => {
  await retried(() => loadScript("bokeh.js"));
  for (const [id, item] of Object.entries(await retried(() => get("plots")))) await Bokeh.embed.embed_item(item, id);
  hasPlots = true;
})();

for (;;) {
  const interval = wait(INTERVAL_MS);
  const state = await get("state").catch(() => null);
  document.body.classList.toggle("offline", !state);
  if (state) {
    document.body.className = state.classes;
    eachChanged(state.shown, setShown);
    eachChanged(state.html, setHtml);
    if (hasPlots) {
      eachChanged(state.ranges, setRange);
      eachChanged(state.sources, setData);
    }
  }
  await Promise.all([interval, new Promise(requestAnimationFrame)]); // a hidden tab gets no frames, and rests
}
