// Plays one utterance, or a part of it, and draws its waveform.

import { fetchAudio } from "./server.js";

const SPEEDS = [1, 0.75, 0.5];
const CLIPS_KEPT = 8;
const BAR_PIXELS = 3;
const MARK_PIXELS = 4;
const WAVEFORM_RATE = 16000;

async function readClip(id) {
  const blob = await fetchAudio(id);
  const decoder = new OfflineAudioContext(1, 1, WAVEFORM_RATE);
  const sound = await decoder.decodeAudioData(await blob.arrayBuffer());
  return { blob, samples: sound.getChannelData(0), seconds: sound.duration };
}

export class Player {
  audio = new Audio();
  clip = null;
  #clips = new Map();
  #wanted = null;
  #doubtful = [];
  #peaks = [];
  #stopAt = Infinity;
  #timer = 0;

  // `onChange` is called whenever there is something new to show.
  constructor(canvas, onChange) {
    this.canvas = canvas;
    const show = () => {
      this.#draw();
      onChange();
    };
    const animate = () => {
      show();
      if (!this.audio.paused) requestAnimationFrame(animate);
    };
    this.audio.addEventListener("play", animate);
    for (const name of ["playing", "seeked", "ratechange"]) {
      this.audio.addEventListener(name, () => this.#scheduleStop());
    }
    for (const name of ["pause", "emptied", "loadedmetadata", "ratechange"]) {
      this.audio.addEventListener(name, show);
    }
    new ResizeObserver(show).observe(canvas);
    canvas.addEventListener("click", (event) => {
      this.play((event.offsetX / canvas.clientWidth) * this.clip?.seconds);
    });
  }

  prefetch(id) {
    if (!this.#clips.has(id)) {
      this.#clips.set(id, readClip(id));
      this.#clips.get(id).catch(() => this.#clips.delete(id));
      if (this.#clips.size > CLIPS_KEPT) this.#clips.delete(this.#clips.keys().next().value);
    }
    return this.#clips.get(id);
  }

  unload() {
    this.#wanted = this.clip = null;
    this.#peaks = [];
    URL.revokeObjectURL(this.audio.src);
    this.audio.removeAttribute("src");
    this.audio.load();
  }

  async load(row) {
    this.unload();
    this.#wanted = row;
    const clip = await this.prefetch(row.id);
    if (this.#wanted !== row) return;
    this.clip = clip;
    this.#doubtful = row.words.filter((word) => word.doubtful);
    this.audio.src = URL.createObjectURL(clip.blob);
    this.play(0);
  }

  play(start, end = Infinity) {
    if (!this.clip) return;
    this.#stopAt = end;
    this.audio.currentTime = Math.max(start, 0);
    this.audio.play().catch(() => {}); // a browser refuses until the first key or click
  }

  // It goes on from a second before the pause, which is how transcribers' pedals work.
  toggle() {
    if (!this.audio.paused) this.audio.pause();
    else if (this.audio.ended || this.#stopAt < Infinity) this.play(0);
    else this.play(this.audio.currentTime - 1);
  }

  nextSpeed() {
    const speed = SPEEDS[(SPEEDS.indexOf(this.audio.playbackRate) + 1) % SPEEDS.length];
    this.audio.playbackRate = this.audio.defaultPlaybackRate = speed;
  }

  #scheduleStop() {
    clearTimeout(this.#timer);
    if (this.#stopAt === Infinity || this.audio.paused) return;
    const left = (this.#stopAt - this.audio.currentTime) / this.audio.playbackRate;
    if (left > 0.01) this.#timer = setTimeout(() => this.#scheduleStop(), left * 1000);
    else this.audio.pause();
  }

  #measure(bars) {
    const { samples } = this.clip;
    this.#peaks = new Float32Array(bars);
    for (let index = 0; index < samples.length; index++) {
      const bar = Math.floor((index * bars) / samples.length);
      this.#peaks[bar] = Math.max(this.#peaks[bar], Math.abs(samples[index]));
    }
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    if (!this.clip) return;
    const bars = Math.floor(width / BAR_PIXELS);
    if (this.#peaks.length !== bars) this.#measure(bars);
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    const [doubt, played, ahead] = ["--doubt-line", "--accent", "--faint"].map((x) => style.getPropertyValue(x));
    const xOf = (seconds) => (seconds / this.clip.seconds) * width;
    const now = xOf(this.audio.currentTime);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = doubt;
    for (const word of this.#doubtful) {
      pen.fillRect(xOf(word.start), height - MARK_PIXELS, xOf(word.end - word.start) - 1, MARK_PIXELS);
    }
    this.#peaks.forEach((peak, bar) => {
      const size = Math.max(peak * height * 0.95, 1);
      pen.fillStyle = bar * BAR_PIXELS < now ? played : ahead;
      pen.fillRect(bar * BAR_PIXELS, (height - size) / 2, BAR_PIXELS - 1, size);
    });
    pen.fillStyle = played;
    if (now) pen.fillRect(now - 1, 0, 2, height);
  }
}
