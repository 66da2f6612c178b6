export const $ = (id) => document.getElementById(id);

/** Text goes in as text, never as markup. */
export const createElement = (tag, textContent, properties = {}) =>
  Object.assign(document.createElement(tag), { textContent }, properties);

export function markPressed(buttons, isPressed) {
  for (const button of buttons) button.ariaPressed = isPressed(button);
}
