// The photos on the page. One request is in flight at a time, and the next uses the latest settings.
import { protectPhoto, UnauthorizedError } from "./api.js";
import { formatBytes } from "./report.js";

export class PhotoQueue {
  /** Each has `file`, `state` (waiting, protecting, protected, failed or cancelled), and `output` or `error`. */
  photos = [];
  selected;
  #parameters = {};
  #maxBytes = Infinity;
  #controller;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  get isBusy() {
    return this.photos.some(isPending);
  }

  /** `entries` have a `file` and, for a dropped directory, `isDirectory`. */
  add(entries) {
    const added = entries.map((entry) => ({ ...entry, state: "waiting" }));
    this.photos.push(...added);
    this.selected = added[0];
    this.#processWaiting();
  }

  select(photo) {
    this.selected = photo;
    this.#onChange();
  }

  /** Protects every photo again. The request in flight is not aborted, since the service would finish it anyway. */
  configure(parameters, maxBytes) {
    [this.#parameters, this.#maxBytes] = [parameters, maxBytes];
    this.retry(() => true);
  }

  retry(isIncluded) {
    for (const photo of this.photos.filter(isIncluded)) setState(photo, "waiting");
    this.#processWaiting();
  }

  cancel() {
    for (const photo of this.photos.filter(isPending)) setState(photo, "cancelled");
    this.#controller?.abort();
    this.#onChange();
  }

  clear() {
    [this.photos, this.selected] = [[], undefined];
    this.cancel();
  }

  async #processWaiting() {
    this.#onChange();
    const photo = [this.selected, ...this.photos].find((photo) => photo?.state === "waiting");
    if (this.#controller || !photo) return;
    this.#controller = new AbortController();
    setState(photo, "protecting");
    this.#onChange();
    const [state, details] = await this.#protect(photo).then(
      (output) => ["protected", { output }],
      (error) => ["failed", { error }],
    );
    this.#controller = undefined;
    // Any other state means that the settings changed meanwhile, or that it was cancelled.
    if (photo.state === "protecting") setState(photo, state, details);
    if (details.error instanceof UnauthorizedError) {
      for (const other of this.photos.filter(isPending)) setState(other, state, details);
    }
    this.#processWaiting();
  }

  async #protect(photo) {
    const { file, isDirectory } = photo;
    if (isDirectory) throw new Error("It is a directory. Open it, and drop the photos in it.");
    if (file.size > this.#maxBytes) throw new Error(`It is over the limit of ${formatBytes(this.#maxBytes)}.`);
    // A copy in memory, so that later requests and the viewer do not depend on the file on disk.
    photo.blob ??= await file.arrayBuffer().then(
      (buffer) => new Blob([buffer], { type: file.type }),
      () => Promise.reject(new Error("The file cannot be read. It may have been moved or changed: choose it again.")),
    );
    return protectPhoto(photo.blob, { name: file.name, ...this.#parameters }, this.#controller.signal);
  }
}

export const isPending = ({ state }) => state === "waiting" || state === "protecting";

const setState = (photo, state, { output, error } = {}) => Object.assign(photo, { state, output, error });
