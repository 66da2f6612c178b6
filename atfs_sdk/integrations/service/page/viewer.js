// The original and the protected photo, one on each side of a divider.
import { $, markPressed } from "./dom.js";

const [original, output, scroller, layers, split] = ["original", "protected", "scroller", "layers", "split"].map($);
const views = [...$("views").children];
const isFullSize = () => $("zoom").ariaPressed === "true";

/** Loads two object URLs. Resolves to each image's size, or undefined if the browser cannot decode it. */
export async function load(originalUrl, outputUrl) {
  [original.src, output.src] = [originalUrl, outputUrl];
  const decodeSize = (image) => image.decode().then(() => ({ width: image.naturalWidth, height: image.naturalHeight }), () => undefined);
  const [originalSize, outputSize] = await Promise.all([original, output].map(decodeSize));
  return { originalSize, outputSize };
}

export function show({ originalSize, outputSize }) {
  original.hidden = split.hidden = !originalSize;
  for (const button of views) button.disabled = !originalSize;
  $("viewer").hidden = !outputSize;
  $("drop").hidden = Boolean(outputSize);
  fitImages();
}

export function clear() {
  $("viewer").hidden = true;
  $("drop").hidden = false;
}

function fitImages() {
  const { naturalWidth: width, naturalHeight: height } = output;
  const scale = isFullSize() ? 1 : Math.min(scroller.offsetWidth / width, scroller.offsetHeight / height, 1);
  layers.style.width = `${Math.floor(width * scale)}px`;
  layers.style.height = `${Math.floor(height * scale)}px`;
  updateDivider();
}

// The divider stays fixed while the photo scrolls under it.
function updateDivider() {
  const percent = original.hidden ? 0 : split.valueAsNumber;
  const frame = scroller.getBoundingClientRect();
  const edge = frame.left + (frame.width * percent) / 100 - layers.getBoundingClientRect().left;
  original.style.clipPath = `inset(0 calc(100% - ${edge}px) 0 0)`;
  output.style.clipPath = `inset(0 0 0 ${edge}px)`;
  $("divider").style.left = `${percent}%`;
  const view = percent > 0 && percent < 100 ? 50 : percent;
  markPressed(views, (button) => Number(button.dataset.split) === view);
}

for (const button of views) {
  button.onclick = () => {
    split.value = button.dataset.split;
    updateDivider();
  };
}
$("zoom").onclick = () => {
  $("zoom").ariaPressed = $("frame").classList.toggle("full");
  fitImages();
  scroller.scrollTo((scroller.scrollWidth - scroller.clientWidth) / 2, (scroller.scrollHeight - scroller.clientHeight) / 2);
  updateDivider();
};
scroller.onpointermove = ({ pointerType, buttons, movementX, movementY }) => {
  if (pointerType === "mouse" && buttons === 1) scroller.scrollBy(-movementX, -movementY);
};
split.oninput = scroller.onscroll = updateDivider;
addEventListener("resize", fitImages);
