// Refreshes a page by fetching it again and replacing the children of <main> that changed.
"use strict";

const main = document.querySelector("main");
const pause = document.getElementById("pause");
const offline = document.getElementById("offline");
const FOCUSABLE = "a, [tabindex='0']";
const DELAY_PER_FETCH_TIME = 4; // Pages that are slow to render are fetched less often.

const isPaused = () => pause.getAttribute("aria-pressed") === "true";
const getElementKey = (element) => element.getAttribute("href") ?? element.ariaLabel;

// Replace `current` with `updated`, preserving focus and scroll offsets.
function replaceSection(current, updated) {
  const focusedKey = current.contains(document.activeElement) && getElementKey(document.activeElement);
  const scrollOffsets = [...current.querySelectorAll("pre, .scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  current.replaceWith(updated);
  updated.querySelectorAll("pre, .scroll").forEach((box, index) => box.scrollTo(...(scrollOffsets[index] ?? [0, 0])));
  if (focusedKey) {
    const match = [...updated.querySelectorAll(FOCUSABLE)].find((element) => getElementKey(element) === focusedKey);
    match?.focus({ preventScroll: true });
  }
}

function updatePage(page) {
  const updated = [...page.querySelector("main").children];
  const ids = new Set(updated.map((section) => section.id));
  [...main.children].filter((section) => !ids.has(section.id)).forEach((section) => section.remove());
  updated.forEach((section, index) => {
    const current = main.children[index];
    if (current?.id !== section.id) main.insertBefore(section, current ?? null);
    else if (!current.isEqualNode(section)) replaceSection(current, section);
  });
  document.title = page.title;
  main.dataset.refreshMs = page.querySelector("main").dataset.refreshMs;
}

async function refreshPage() {
  const start = performance.now();
  if (!document.hidden && !isPaused() && getSelection().isCollapsed) {
    const response = await fetch(location.href).catch(() => null);
    // While the gateway or a master is unreachable, keep the last content instead of an error page.
    const html = response && response.status < 500 && (await response.text().catch(() => null));
    offline.hidden = Boolean(html);
    if (html) updatePage(new DOMParser().parseFromString(html, "text/html"));
  }
  scheduleRefresh(DELAY_PER_FETCH_TIME * (performance.now() - start));
}

function scheduleRefresh(minimumDelayMs) {
  pause.hidden = !main.dataset.refreshMs;
  if (main.dataset.refreshMs) setTimeout(refreshPage, Math.max(minimumDelayMs, main.dataset.refreshMs));
}

pause.addEventListener("click", () => pause.setAttribute("aria-pressed", String(!isPaused())));
scheduleRefresh(0);
