// Calls to the server that this file came from. Every failure is an Error with words for a reader.

const ROOT = new URL('../../', import.meta.url);

export function address(path, query = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(query);
  return url.href;
}

async function request(path, { query, body, signal } = {}) {
  const post = body && {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: JSON.stringify(body),
  };
  const response = await fetch(address(path, query), { ...post, signal }).catch(() => {
    throw new Error('The MeaFormer server does not answer. Your work is still here: try again.');
  });
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({}));
    const words = detail ?? `The server answered with error ${response.status}.`;
    throw Object.assign(new Error(words), { status: response.status });
  }
  return response;
}

export const json = async (path, options) => (await request(path, options)).json();
export const blob = async (path, options) => (await request(path, options)).blob();

/** Follow long work, which sends one JSON object a line: progress, then a result or an error. */
export async function follow(path, options, onProgress) {
  const text = (await request(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = '';
  for (let chunk; !(chunk = await text.read().catch(() => ({ done: true }))).done;) {
    const lines = (unfinished + chunk.value).split('\n');
    unfinished = lines.pop();
    for (const { progress, result, error } of lines.map(line => JSON.parse(line))) {
      if (error) throw new Error(error);
      if (result) return result;
      onProgress(progress);
    }
  }
  throw new Error('The MeaFormer server stopped before it had finished. Try again.');
}
