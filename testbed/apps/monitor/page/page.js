// Fetches each state from the monitor and puts its parts in their places. What is shown is decided in Python.
const INTERVAL_MS = 75;
const DEADLINE_MS = 2000;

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

for (const [id, item] of Object.entries(await (await fetch("plots")).json())) await Bokeh.embed.embed_item(item, id);

for (;;) {
  const interval = new Promise((done) => setTimeout(done, INTERVAL_MS));
  const state = await get("state").catch(() => null);
  document.body.classList.toggle("offline", !state);
  if (state) {
    document.body.className = state.classes;
    eachChanged(state.shown, setShown);
    eachChanged(state.html, setHtml);
    eachChanged(state.ranges, setRange);
    eachChanged(state.sources, setData);
  }
  await Promise.all([interval, new Promise(requestAnimationFrame)]); // a hidden tab gets no frames, and rests
}
