// The list of utterances, the one that is open, and the keys that act on them.

import { Player } from "./player.js";
import { Saver } from "./saving.js";
import { fetchRow, fetchRows } from "./server.js";
import { drawWords, wordsIn } from "./words.js";

const ROWS_AHEAD = 15;
const LONG_TEXT = 400; // characters; more are set in smaller type
const WORD_MARGIN = 0.08; // seconds; a word's times are not exact
const DOUBTS = { loop: "the text may loop", no_speech: "may not be speech", overlap: "speakers overlap" };

const $ = (id) => document.getElementById(id);
const box = $("text");
const player = new Player(document.querySelector("canvas"), showPlayer);
const saver = new Saver(onSaved);
const known = new Map(); // every row that has been listed, by its id
const steps = { undo: [], redo: [] }; // of rows as they were before each decision
let list = { group: "unchecked", search: "", rows: [], more: false };
let current = null; // the row that is open
let words = []; // of the text in the box
let wordElements = [];
let problem = null;

const tidy = (text) => text.normalize().trim().replace(/\s+/g, " ");
const sentence = (message) => `${message[0].toUpperCase()}${message.slice(1)}.`;
const openingText = (row) => row.refusal?.text ?? row.text;
const isEdited = () => current !== null && tidy(box.value) !== tidy(openingText(current));
const refusedRows = () => [...known.values()].filter((row) => row.refusal);

function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

// Showing

function showCounts(counts) {
  for (const tab of $("groups").children) {
    tab.firstElementChild.textContent = counts[tab.dataset.group].toLocaleString();
  }
  const done = counts.checked + counts.rejected;
  const all = done + counts.unchecked;
  Object.assign($("progress"), { max: all, value: done });
  $("tally").textContent = `${done.toLocaleString()} of ${all.toLocaleString()}`;
}

function showStatus() {
  const unsaved = refusedRows().length + (saver.failure ? saver.queue.length : 0);
  let status = steps.undo.length || steps.redo.length ? "All saved" : "";
  if (isEdited()) status = "Enter saves";
  if (saver.queue.length) status = "Saving…";
  if (unsaved) status = `${unsaved} not saved`;
  $("saving").textContent = status;
  $("saving").classList.toggle("failed", unsaved > 0);
  const waiting = saver.failure && `Not saved yet: ${saver.failure}. Keep this tab open; it tries again.`;
  $("notice").textContent = waiting ?? problem ?? current?.refusal?.reason ?? "";
  $("notice").hidden = !$("notice").textContent;
  $("undo").disabled = !steps.undo.length;
}

function showListed(row) {
  row.item.className = row.refusal ? "unsaved" : row.state;
  const marked = row.state === "unchecked" ? wordsIn(row.text, row) : [];
  drawWords(row.item.firstChild, row.text || "(no text)", marked);
}

function showText() {
  words = wordsIn(box.value, current);
  wordElements = drawWords($("marks"), `${box.value} `, words); // a last empty line needs the space
  showStatus();
}

function showState() {
  $("state").textContent = $("state").className = current.state;
  $("reset").hidden = current.state === "unchecked";
  $("original").hidden = tidy(current.text) === tidy(current.original);
  $("original-text").textContent = current.original;
}

function showRow() {
  const { recording, offset, speaker, channel, language, labelled_by: model, doubts } = current;
  const facts = [
    offset ? `${recording} at ${clock(offset)}` : recording,
    speaker && `speaker ${speaker}`,
    channel && `channel ${channel}`,
    model && `labelled by ${model}`,
    ...doubts.map((doubt) => `⚠ ${DOUBTS[doubt] ?? doubt}`),
  ];
  $("facts").textContent = facts.filter(Boolean).join(" · ");
  $("editor").lang = language ?? "";
  box.value = openingText(current);
  box.setSelectionRange(0, 0);
  $("editor").classList.toggle("long", box.value.length > LONG_TEXT);
  showState();
  showText();
}

function showPlayer() {
  const { paused, currentTime: now, loop, playbackRate } = player.audio;
  $("play-label").textContent = paused ? "Play" : "Pause";
  $("loop").ariaPressed = loop;
  $("speed").textContent = playbackRate;
  $("clock").textContent = player.clip ? `${clock(now)} / ${clock(player.clip.seconds)}` : "";
  words.forEach((word, index) => {
    wordElements[index].classList.toggle("playing", !paused && word.start <= now && now < word.end);
  });
}

function showProblem(error) {
  problem = sentence(error.message);
  showStatus();
}

// The list

// Takes the server's newer version of a row, unless the person's work on it would be lost.
function merged(fresh) {
  if (!known.has(fresh.id)) {
    const row = { ...fresh, item: document.createElement("li") };
    row.item.append(Object.assign(document.createElement("div"), { dir: "auto" }));
    row.item.addEventListener("click", () => leaveFor(row));
    known.set(row.id, row);
  }
  const row = known.get(fresh.id);
  const isInHand = saver.isWaiting(row) || (row === current && isEdited());
  if (row.revision !== fresh.revision && !isInHand) {
    Object.assign(row, fresh);
    forgetSteps(row);
    if (row === current) showRow();
  }
  showListed(row);
  return row;
}

async function fetchMore(wanted) {
  const { group, search, rows } = wanted;
  const answer = await fetchRows({ group, search, after: rows.at(-1)?.id ?? "" });
  if (wanted !== list) return;
  const added = answer.rows.map(merged).filter((row) => !rows.includes(row));
  rows.push(...added);
  wanted.more = answer.more;
  $("list").append(...added.map((row) => row.item));
  $("manifest").textContent = answer.manifest;
  document.title = `${answer.manifest} · elocute review`;
  showCounts(answer.counts);
}

function extendList(wanted = list) {
  wanted.loading ??= fetchMore(wanted).catch(showProblem).finally(() => (wanted.loading = null));
  return wanted.loading;
}

async function loadList(group = list.group) {
  saveIfEdited();
  const wanted = (list = { group, search: $("search").value, rows: [], more: true });
  for (const tab of $("groups").children) tab.ariaPressed = tab.dataset.group === group;
  $("list").replaceChildren();
  problem = null;
  await extendList();
  if (wanted === list && !problem) open(list.rows[0] ?? null);
}

// The open utterance

function open(row) {
  current?.item.removeAttribute("aria-current");
  current = row;
  problem = null;
  $("utterance").hidden = !row;
  $("empty").hidden = Boolean(row);
  if (!row) {
    player.unload();
    $("empty").textContent = list.rows.length ? "That was the last one. Ctrl Z goes back." : "Nothing here.";
    showStatus();
    return;
  }
  row.item.ariaCurrent = "true";
  if (document.body.scrollHeight <= innerHeight) row.item.scrollIntoView({ block: "nearest" });
  $("before").textContent = $("after").textContent = "";
  showRow();
  if (document.activeElement !== $("search")) box.focus();
  listen(row);
  refresh(row);
  if (list.more && list.rows.indexOf(row) > list.rows.length - ROWS_AHEAD) extendList();
}

async function listen(row) {
  $("no-audio").hidden = true;
  try {
    await player.load(row);
  } catch (error) {
    if (row !== current) return;
    Object.assign($("no-audio"), { hidden: false, textContent: `No audio: ${error.message}.` });
  }
  const next = list.rows[list.rows.indexOf(row) + 1];
  if (next) player.prefetch(next.id);
}

// Another tab may have decided on it since it was listed.
async function refresh(row) {
  const { revision } = row;
  const answer = await fetchRow(row.id).catch(() => null); // a save reports what is wrong
  if (!answer || row !== current) return;
  if (row.revision === revision) merged(answer.row);
  $("before").textContent = answer.before;
  $("after").textContent = answer.after;
}

function leaveFor(row) {
  saveIfEdited();
  open(row);
}

function move(count) {
  const row = current ? list.rows[list.rows.indexOf(current) + count] : list.rows.at(-1);
  if (row) leaveFor(row);
}

// What could not be saved comes first. Among those to check, the checked ones are passed over.
async function advance() {
  const row = current;
  const isWanted = (x) => list.group !== "unchecked" || x.state === "unchecked";
  const following = () => list.rows.slice(list.rows.indexOf(row) + 1).find(isWanted);
  if (!following() && list.more) await extendList();
  const skipped = list.group === "unchecked" ? list.rows.find(isWanted) : null;
  if (row === current && !problem) open(refusedRows()[0] ?? following() ?? skipped ?? null);
}

// Decisions

const snapshot = (row) => ({ row, state: row.state, text: row.text });

function record(state, text) {
  steps.undo.push(snapshot(current));
  steps.redo.length = 0;
  saver.save(current, state, text);
  showListed(current);
  showStatus();
}

const acceptedState = (text) => (text === tidy(current.original) ? "accepted" : "corrected");

function saveIfEdited() {
  const text = tidy(box.value);
  if (isEdited() && text) record(acceptedState(text), text);
}

function accept() {
  const text = tidy(box.value);
  if (!text) return showProblem({ message: "the text is empty; if nobody speaks, reject it" });
  problem = null;
  record(acceptedState(text), text);
  advance();
}

function reject() {
  problem = null;
  record("rejected", tidy(box.value) || current.original);
  advance();
}

function reset() {
  record("unchecked", current.original);
  open(current);
}

// Undoes or redoes the last step of one stack, and puts its opposite on the other.
function replay(from, to) {
  if (!from.length) return;
  const { row, state, text } = from.pop();
  if (row !== current) saveIfEdited();
  to.push(snapshot(row));
  saver.save(row, state, text);
  showListed(row);
  open(row);
}

const undo = () => replay(steps.undo, steps.redo);
const redo = () => replay(steps.redo, steps.undo);

// Undoing must not take back what was done in another tab.
function forgetSteps(row) {
  for (const name in steps) steps[name] = steps[name].filter((step) => step.row !== row);
}

function onSaved(row, answer) {
  if (answer?.counts) showCounts(answer.counts);
  showListed(row);
  if (row.refusal) forgetSteps(row);
  if (row.refusal && !current) open(row);
  if (row === current) showState();
  showStatus();
}

// Words

function playWord(word) {
  if (word?.start !== undefined) player.play(word.start - WORD_MARGIN, word.end + WORD_MARGIN);
}

const wordAtCursor = () => words.find((word) => box.selectionStart <= word.to) ?? words.at(-1);

// False past the last one, so that Tab can go on to the buttons.
function selectDoubtful(isBackwards) {
  const doubtful = words.filter((word) => word.doubtful);
  const word = isBackwards
    ? doubtful.findLast((x) => x.from < box.selectionStart)
    : doubtful.find((x) => x.from >= box.selectionEnd);
  if (!word) return false;
  const [marks] = box.value.slice(word.from + 1, word.to).match(/\p{P}*$/u);
  box.setSelectionRange(word.from, word.to - marks.length);
  playWord(word);
  return true;
}

// Keys and buttons

const toggleLoop = () => {
  player.audio.loop = !player.audio.loop;
  if (player.audio.loop && player.audio.paused) player.play(0);
  showPlayer();
};
const BUTTONS = { play: () => player.toggle(), loop: toggleLoop, slow: () => player.nextSpeed(), accept, reject, undo, reset };
const KEYS = {
  Escape: BUTTONS.play,
  "Ctrl+l": BUTTONS.loop,
  "Ctrl+s": BUTTONS.slow,
  "Ctrl+d": () => current && reject(),
  "Ctrl+f": () => $("search").focus(),
  "Alt+ArrowUp": () => move(-1),
  "Alt+ArrowDown": () => move(1),
  PageUp: () => move(-1),
  PageDown: () => move(1),
};
const KEYS_IN_BOX = {
  Enter: accept,
  "Ctrl+Enter": accept,
  "Shift+Enter": () => player.play((wordAtCursor()?.start ?? 0) - WORD_MARGIN),
};

// In a layout without Latin letters, a letter's key is known by its place.
function chordOf(event) {
  const isForeign = event.key.length === 1 && event.key > "\u024f" && event.code.startsWith("Key");
  const key = isForeign ? event.code.slice(3) : event.key;
  const held = [(event.ctrlKey || event.metaKey) && "Ctrl", event.altKey && "Alt", event.shiftKey && "Shift"];
  return [...held.filter(Boolean), key.length === 1 ? key.toLowerCase() : key].join("+");
}

function onKey(event) {
  if (event.isComposing || event.keyCode === 229) return; // the key belongs to an input method
  const chord = chordOf(event);
  const isInBox = event.target === box;
  const isInSearch = event.target === $("search");
  if (isInBox && chord.endsWith("Tab")) {
    if (selectDoubtful(event.shiftKey)) event.preventDefault();
    return;
  }
  let action = KEYS[chord] ?? (isInBox ? KEYS_IN_BOX[chord] : null);
  if (isInSearch && ["Enter", "Escape"].includes(chord)) action = () => box.focus();
  if (!isInSearch && !isEdited()) { // else these keys undo and redo the typing
    if (chord === "Ctrl+z") action = undo;
    if (["Ctrl+y", "Ctrl+Shift+z"].includes(chord) && steps.redo.length) action = redo;
  }
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || /Arrow|Page/.test(chord)) action(); // a held key must not decide on many
}

addEventListener("keydown", onKey);
for (const [id, action] of Object.entries(BUTTONS)) {
  $(id).addEventListener("click", () => {
    action();
    box.focus();
  });
}
for (const tab of $("groups").children) tab.addEventListener("click", () => loadList(tab.dataset.group));
box.addEventListener("input", showText);
box.addEventListener("click", () => playWord(wordAtCursor()));
$("wave").addEventListener("click", () => box.focus());
$("search").addEventListener("input", () => loadList());
$("list").addEventListener("scroll", ({ target }) => {
  if (list.more && target.scrollTop + 2 * target.clientHeight > target.scrollHeight) extendList();
});
addEventListener("hashchange", () => loadList());
addEventListener("beforeunload", (event) => {
  if (saver.queue.length || refusedRows().length || isEdited()) event.preventDefault();
});
loadList();
