// Requests to the server, each with the secret from the address that the command printed.

// Stored, so that a reload works, and so that an older tab can go on after the server's restart.
function takeSecret() {
  if (!location.hash) return;
  localStorage.setItem("secret", location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}
takeSecret();
addEventListener("hashchange", takeSecret);

export class ServerError extends Error {
  constructor(message, status = 0, body = {}) {
    super(message);
    Object.assign(this, { status, body });
  }
}

async function request(path, options = {}) {
  const headers = {
    Authorization: `Bearer ${localStorage.getItem("secret")}`,
    "Content-Type": "application/json",
  };
  let response;
  try {
    response = await fetch(`api/utterances${path}`, { ...options, headers });
  } catch {
    throw new ServerError("the server does not answer; start `elocute review` again");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const detail = body.detail?.[0]?.msg ?? body.detail ?? response.statusText;
  throw new ServerError(detail, response.status, body);
}

export const fetchRows = async (query) => (await request(`?${new URLSearchParams(query)}`)).json();
export const fetchRow = async (id) => (await request(`/${id}`)).json();
export const fetchAudio = async (id) => (await request(`/${id}/audio`)).blob();
export const sendEdit = async (id, edit) =>
  (await request(`/${id}`, { method: "PUT", body: JSON.stringify(edit) })).json();
