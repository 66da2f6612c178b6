// Requests to the service.

let token = ""; // Kept in this tab's memory only.

export class UnauthorizedError extends Error {}

export const hasToken = () => token !== "";

export function setToken(text) {
  token = text;
}

export async function fetchSetup(profile) {
  const { body } = await sendRequest("v1/setup", { profile });
  return JSON.parse(await body.text());
}

/** Resolves to the protected file's `blob`, `name` and `report`. */
export async function protectPhoto(body, parameters, signal) {
  const { headers, body: blob } = await sendRequest("v1/protect", parameters, { method: "POST", body, signal });
  const name = decodeURIComponent(headers.get("Content-Disposition").split("''")[1]);
  return { blob, name, report: JSON.parse(headers.get("ATFS-Report")) };
}

async function sendRequest(path, parameters, options = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  // `fetch` would report such a header as a network error.
  if (!/^[!-~]*$/.test(token)) throw new UnauthorizedError("The token is wrong. A token has only ASCII characters, and no spaces.");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response, body;
  try {
    response = await fetch(`${path}?${query}`, { ...options, headers });
    body = await response.blob();
  } catch {
    throw new Error("The service did not answer.");
  }
  if (response.ok) return { headers: response.headers, body };
  const { detail } = await new Response(body).json().catch(() => ({}));
  const ErrorClass = response.status === 401 ? UnauthorizedError : Error;
  throw new ErrorClass(detail ?? `The service, or a proxy in front of it, responded with status ${response.status}.`);
}
