// The server renders everything. This swaps in what has changed, and adds keys and copying.

const POLL_MS = 1000;
const TIMEOUT_MS = 8000;
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const form = document.getElementById("filters");
const parts = [...document.querySelectorAll("[data-live]")];
// What the server last sent for each part. The part itself may differ, in its tab order for example.
const sent = new Map(parts.map((part) => [part, part.innerHTML]));
let known = { search: null, tag: "" };
let latest = 0;
// The link in the table that Tab stops at, and that gets the focus back when the details close.
let current = "";

async function refresh() {
  const request = ++latest;
  const search = location.search;
  let isOffline = true;
  try {
    const headers = known.search === search ? { "If-None-Match": known.tag } : {};
    const response = await fetch(`./${search}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const text = await response.text();
    isOffline = !response.ok && response.status !== 304;
    if (response.ok && request === latest) {
      known = { search, tag: response.headers.get("ETag") };
      show(new DOMParser().parseFromString(text, "text/html"));
    }
  } catch {
    // The banner tells of it.
  }
  document.getElementById("offline").hidden = !isOffline;
}

function show(page) {
  const focused = document.activeElement;
  const home = focused.closest("[data-live]");
  for (const part of parts) {
    const next = page.getElementById(part.id);
    const html = next.innerHTML;
    if (sent.get(part) !== html) {
      sent.set(part, html);
      part.replaceChildren(...next.childNodes);
    }
  }
  setTabStop();
  if (!focused.isConnected) {
    const buttons = [...(home?.querySelectorAll("[data-copy]") ?? [])];
    const button = buttons.find((other) => other.dataset.copy === focused.dataset.copy);
    (button ?? document.getElementById(focused.id))?.focus({ preventScroll: true });
  }
}

function setTabStop() {
  const links = [...document.querySelectorAll("table a")];
  const stop = links.find((link) => link.id === current) ?? links[0];
  for (const link of links) {
    link.tabIndex = link === stop ? 0 : -1;
  }
}

function move(link, [down, right]) {
  const { rows } = link.closest("table");
  let row = link.closest("tr").rowIndex + down;
  let column = link.closest("td, th").cellIndex + right;
  for (; rows[row]?.cells[column]; row += down, column += right) {
    const next = rows[row].cells[column].querySelector("a");
    if (next) {
      return next.focus();
    }
  }
}

async function open(link) {
  history.pushState(null, "", link.href);
  await refresh();
  const query = new URLSearchParams(location.search);
  if (link.id === "close") {
    document.getElementById(current)?.focus();
  } else if (!link.closest("nav") && (query.has("manifest") || query.has("target"))) {
    document.getElementById("detail").focus();
  }
}

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a");
  const button = event.target.closest("[data-copy]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    await open(link);
  } else if (button) {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
  }
});

document.addEventListener("focusin", ({ target }) => {
  if (target.matches("table a")) {
    current = target.id;
    setTabStop();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key in ARROWS && !event.altKey && event.target.matches("table a")) {
    event.preventDefault();
    move(event.target, ARROWS[event.key]);
  } else if (event.key === "Escape") {
    document.getElementById("close")?.click();
  }
});

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  history.replaceState(null, "", `?${new URLSearchParams(filled)}`);
  refresh();
});

window.addEventListener("popstate", () => {
  const query = new URLSearchParams(location.search);
  form.elements.clusters.value = query.get("clusters") ?? "";
  form.elements.manifests.value = query.get("manifests") ?? "";
  form.elements["not-ready"].checked = query.has("not-ready");
  refresh();
});

async function poll() {
  if (!document.hidden) {
    await refresh();
  }
  setTimeout(poll, POLL_MS);
}

setTabStop();
poll();
