// Finds the model's words in a text that is being edited, so that they keep their marks and times.

// In a script without spaces, each character is a word.
const UNSPACED = ["Han", "Hira", "Kana", "Thai", "Laoo", "Khmr", "Mymr"].map((x) => `\\p{sc=${x}}`).join("");
const WORD = new RegExp(`[${UNSPACED}]\\p{M}*\\p{P}*|[^\\s${UNSPACED}]+`, "gu");

const bare = (word) => word.replace(/\p{P}/gu, "").toLowerCase().normalize();

// For each of `ours`, its index among `theirs` in a longest common subsequence, if it is in that.
function partners(ours, theirs) {
  const width = theirs.length + 1;
  const lengths = new Uint16Array((ours.length + 1) * width);
  for (let i = ours.length - 1; i >= 0; i--) {
    for (let j = theirs.length - 1; j >= 0; j--) {
      const at = i * width + j;
      const skipping = Math.max(lengths[at + width], lengths[at + 1]);
      lengths[at] = ours[i] === theirs[j] ? lengths[at + width + 1] + 1 : skipping;
    }
  }
  const found = [];
  for (let i = 0, j = 0; i < ours.length && j < theirs.length; ) {
    if (ours[i] === theirs[j]) found[i++] = j++;
    else if (lengths[(i + 1) * width + j] >= lengths[i * width + j + 1]) i++;
    else j++;
  }
  return found;
}

// The text's words, each with its characters `from` and `to`, and its `start` and `end` in seconds
// if the row has times. A changed word gets the time between its unchanged neighbours.
export function wordsIn(text, row) {
  const heard = (row.words.length ? row.words : [{ text: row.original }]).flatMap((word) =>
    (word.text.match(WORD) ?? []).map((piece) => ({ ...word, text: piece })),
  );
  const written = [...text.matchAll(WORD)];
  const found = partners(written.map((x) => bare(x[0])), heard.map((x) => bare(x.text)));
  const words = written.map((match, index) => ({
    ...(heard[found[index]] ?? { changed: true }),
    from: match.index,
    to: match.index + match[0].length,
  }));
  if (row.words.length) {
    words.forEach((word, index) => {
      if (!word.changed) return;
      word.start = words.findLast((x, i) => i < index && !x.changed)?.end ?? 0;
      word.end = words.find((x, i) => i > index && !x.changed)?.start ?? Infinity;
    });
  }
  return words;
}

// Fills an element with the text, only ever as text, and returns each word's element.
export function drawWords(element, text, words) {
  const parts = [];
  const elements = words.map((word, index) => {
    const span = document.createElement(word.doubtful ? "mark" : "span");
    span.textContent = text.slice(word.from, word.to);
    if (word.changed) span.className = "changed";
    parts.push(text.slice(words[index - 1]?.to ?? 0, word.from), span);
    return span;
  });
  element.replaceChildren(...parts, text.slice(words.at(-1)?.to ?? 0));
  return elements;
}
