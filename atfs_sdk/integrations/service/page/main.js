// Connects the controls to the photo queue, and renders its state.
import * as api from "./api.js";
import { $, createElement, markPressed } from "./dom.js";
import { isPending, PhotoQueue } from "./queue.js";
import { getDownloadName, listNotes, listReportRows } from "./report.js";
import * as viewer from "./viewer.js";

const EPSILONS = [2, 4, 6, 8, 12, 16];
const DOWNLOAD_INTERVAL_MS = 200; // Chromium drops downloads beyond ten in a second.

const queue = new PhotoQueue(render);
let description; // The response of /v1/setup for `profile`.
let profile = "";
let levels; // Undefined until the user selects an epsilon.
let setupError;
let shownOutput;
let objectUrls = [];

const isUnauthorized = (error) => error instanceof api.UnauthorizedError;

/** Loads the description of the profile in the menu. Resolves to whether that succeeded. */
async function loadSetup() {
  const requestedProfile = $("profile").value;
  const result = await api.fetchSetup(requestedProfile).catch((error) => error);
  if (requestedProfile !== $("profile").value) return false; // A later selection replaced it.
  setupError = result instanceof Error ? result : undefined;
  if (!setupError) {
    [description, profile] = [result, requestedProfile];
    const epsilons = [...new Set([...EPSILONS, description.setup.levels])].sort((a, b) => a - b);
    $("epsilons").replaceChildren(...epsilons.map(createEpsilonButton));
    $("profile").replaceChildren(new Option("Default", ""), ...description.profiles.map((name) => new Option(name)));
    $("profiles").hidden = !description.profiles.length;
    $("work").hidden = false;
  }
  $("profile").value = profile;
  render();
  return !setupError;
}

function createEpsilonButton(epsilon) {
  const onclick = () => {
    levels = epsilon;
    applySettings();
  };
  return createElement("button", epsilon, { onclick });
}

function applySettings() {
  setupError = undefined;
  queue.configure({ profile, levels, format: $("format").value }, description.limits.max_bytes);
}

function addPhotos(entries) {
  if (!entries.length || $("work").hidden) return;
  setupError = undefined;
  queue.add(entries);
  $("picture").scrollIntoView({ block: "nearest" });
}

function render() {
  const photo = queue.selected;
  renderError(photo);
  if (!description) return;
  renderEpsilon();
  renderPhotoList();
  $("picture").ariaBusy = Boolean(photo && isPending(photo));
  $("cancel").hidden = !queue.isBusy;
  $("retry").hidden = !["failed", "cancelled"].includes(photo?.state);
  if (photo?.output) {
    if (photo.output !== shownOutput) renderOutput(photo);
    return;
  }
  shownOutput = undefined;
  $("result").hidden = true; // No output of earlier settings can be downloaded meanwhile.
  if (photo && isPending(photo)) {
    $("status").textContent = `Protecting ${photo.file.name}…`;
  } else {
    $("status").textContent = photo?.state === "cancelled" ? `${photo.file.name} was not protected. Cancelled.` : "";
    viewer.clear();
  }
}

function renderError(photo) {
  const needsToken = isUnauthorized(setupError) || queue.photos.some(({ error }) => isUnauthorized(error));
  const isFirstPrompt = isUnauthorized(setupError) && !api.hasToken();
  const photoMessage = photo?.error && `${photo.file.name} was not protected. ${photo.error.message}`;
  const message = (isFirstPrompt ? "" : setupError?.message) ?? photoMessage ?? "";
  $("login").hidden = !needsToken;
  if (message === $("problem").textContent) return;
  Object.assign($("problem"), { textContent: message, hidden: !message });
  if (message) $("messages").scrollIntoView({ block: "nearest" });
}

function renderEpsilon() {
  const defaultLevels = description.setup.levels;
  const current = levels ?? defaultLevels;
  markPressed($("epsilons").children, (button) => Number(button.textContent) === current);
  const comparison =
    current === defaultLevels
      ? "This is the service's own setting."
      : `That is ${current < defaultLevels ? "weaker" : "more visible"} than the service's own ${defaultLevels}.`;
  $("epsilon-hint").textContent = `The protection may move a color by ${current} of 255 levels. ${comparison}`;
  $("epsilon-hint").classList.toggle("weaker", current < defaultLevels);
}

/** Updates the rows in place, so that a focused row keeps the focus. */
function renderPhotoList() {
  const { photos } = queue;
  if (!photos.length) $("photos").replaceChildren();
  for (const [index, photo] of photos.entries()) {
    if (!$("photos").children[index]) {
      const row = createElement("button", "", { onclick: () => queue.select(photo) });
      row.append(createElement("span", photo.file.name), createElement("small", ""));
      $("photos").append(row);
    }
    const row = $("photos").children[index];
    row.ariaPressed = photo === queue.selected;
    row.dataset.state = row.lastChild.textContent = photo.state;
  }
  const protectedCount = photos.filter(({ output }) => output).length;
  $("batch").hidden = photos.length < 2;
  $("progress").textContent = `${protectedCount} of ${photos.length} protected`;
  $("download-all").disabled = queue.isBusy || !protectedCount;
}

async function renderOutput(photo) {
  const { output } = photo;
  shownOutput = output;
  $("result").hidden = true;
  objectUrls.forEach(URL.revokeObjectURL);
  objectUrls = [photo.blob, output.blob].map(URL.createObjectURL);
  const sizes = await viewer.load(...objectUrls);
  if (shownOutput !== output) return;
  viewer.show(sizes);
  const rows = listReportRows(photo, sizes);
  $("report").replaceChildren(...rows.flatMap(([label, value]) => [createElement("dt", label), createElement("dd", value)]));
  const notes = listNotes(output, sizes, description.output.max_side);
  $("notes").replaceChildren(...notes.map((note) => createElement("li", note)));
  Object.assign($("download"), { href: objectUrls[1], download: getDownloadName(output, description.setup.levels) });
  $("result").hidden = false;
  $("status").textContent = !sizes.outputSize
    ? "Your browser cannot show this format. Download the result, or choose another format."
    : !sizes.originalSize
      ? "Your browser cannot show the original's format, so this is the protected photo alone."
      : photo.file.name;
}

async function downloadAll() {
  for (const output of queue.photos.map((photo) => photo.output).filter(Boolean)) {
    const href = URL.createObjectURL(output.blob);
    createElement("a", "", { href, download: getDownloadName(output, description.setup.levels) }).click();
    await new Promise((resolve) => setTimeout(resolve, DOWNLOAD_INTERVAL_MS));
    URL.revokeObjectURL(href);
  }
}

const listTransferredFiles = ({ items }) =>
  [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) => ({ file: item.getAsFile(), isDirectory: item.webkitGetAsEntry()?.isDirectory }));

$("login").onsubmit = async (event) => {
  event.preventDefault();
  api.setToken($("token").value.trim());
  const isFirstLogin = !description;
  if (!(await loadSetup())) return;
  if (isFirstLogin) applySettings();
  else queue.retry(({ error }) => isUnauthorized(error));
};
$("profile").onchange = async () => {
  if (!(await loadSetup())) return;
  levels = undefined;
  applySettings();
};
$("format").onchange = applySettings;
$("drop").onclick = $("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  addPhotos([...$("file").files].map((file) => ({ file })));
  $("file").value = ""; // So that the same file can be chosen again.
};
$("cancel").onclick = () => queue.cancel();
$("retry").onclick = () => queue.retry((photo) => photo === queue.selected || photo.state === "cancelled");
$("clear").onclick = () => queue.clear();
$("download-all").onclick = downloadAll;
addEventListener("paste", (event) => addPhotos(listTransferredFiles(event.clipboardData)));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") addPhotos(listTransferredFiles(event.dataTransfer));
  });
}
if (await loadSetup()) applySettings();
