// Conveniences only: every page works without this file.
const all = (selector) => [...document.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const nodes = all(".node");

function choose(node) {
  all(".chosen, .lit").forEach((each) => each.classList.remove("chosen", "lit"));
  const number = node.id.slice(5);
  node.classList.add("chosen");
  byId(`proof-${number}`).classList.add("chosen");
  for (let at = number; byId(`edge-${at}`); at = byId(`node-${at}`).dataset.parent) {
    const edge = byId(`edge-${at}`);
    edge.classList.add("lit");
    nodes[0].before(edge); // above the edges that share its line
  }
}

nodes.forEach((node, number) => {
  // One tab stop for the whole graph, and arrow keys within it.
  node.setAttribute("tabindex", number ? -1 : 0);
  node.addEventListener("click", (event) => {
    event.preventDefault();
    choose(node);
  });
  node.addEventListener("keydown", (event) => {
    const child = nodes[number + 1]?.dataset.parent === String(number) ? number + 1 : number;
    const moves = { ArrowDown: number + 1, ArrowUp: number - 1, ArrowLeft: node.dataset.parent, ArrowRight: child };
    if (!(event.key in moves)) return;
    event.preventDefault();
    const next = nodes[moves[event.key]] ?? node;
    next.focus();
    choose(next);
  });
});

all(".find").forEach((box) => {
  box.hidden = nodes.length < 13;
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    const names = nodes.map((node) => node.dataset.name.toLowerCase());
    const found = nodes[names.indexOf(wanted)] ?? nodes[names.findIndex((name) => name.includes(wanted))];
    if (!found) return;
    choose(found);
    found.scrollIntoView({ block: "nearest", inline: "center" });
  });
});

all("form.do").forEach((form) =>
  form.addEventListener("submit", (event) => {
    if (form.classList.contains("busy")) event.preventDefault();
    form.classList.add("busy");
  }),
);
addEventListener("pageshow", () => all(".busy").forEach((form) => form.classList.remove("busy")));
all(".back").forEach((link) => history.length > 1 && (link.onclick = () => (history.back(), false)));
addEventListener("keydown", (event) => {
  const box = document.querySelector("[type=search]:not([hidden])");
  if (event.key !== "/" || !box || event.target.matches("input, select")) return;
  event.preventDefault();
  box.focus();
});

const steps = all(".replay .timeline li");
const statesAfter = {
  held: "held",
  held_again: "held",
  lapsed: "held",
  snooze_ended: "held",
  snoozed: "snoozed",
  overridden: "released",
  released: "released",
};
if (steps.length) {
  let current = 0;
  const show = (number) => {
    current = Math.max(0, Math.min(steps.length - 1, number));
    const states = new Map();
    const past = steps.slice(0, current + 1);
    for (const { dataset } of past) {
      if (!(dataset.type in statesAfter)) continue;
      JSON.parse(dataset.assets).forEach((name) => states.set(name, statesAfter[dataset.type]));
    }
    nodes.slice(1).forEach((node) => {
      const state = states.get(node.dataset.name);
      node.classList.toggle("later", !states.size);
      node.classList.toggle("lifted", Boolean(state) && state !== "held");
      node.classList.toggle("paused", state === "snoozed");
      node.querySelector(".after").textContent = state ?? "";
      if (state) node.setAttribute("aria-label", `${node.dataset.name}: ${state}`);
    });
    all("[data-from]").forEach((card) => (card.hidden = !past.some((step) => step.dataset.type === card.dataset.from)));
    steps.forEach((step, at) => {
      step.classList.toggle("later", at > current);
      step.ariaCurrent = at === current ? "step" : null;
    });
    const [title, text] = ["b", "p"].map((part) => steps[current].querySelector(part).textContent);
    document.querySelector(".player span").textContent = `Step ${current + 1} of ${steps.length}. ${title}. ${text}`;
  };
  all("[data-step]").forEach((button) => (button.onclick = () => show(current + Number(button.dataset.step))));
  steps.forEach((step, at) => (step.onclick = () => show(at)));
  document.querySelector(".player").hidden = false;
  show(0);
}
