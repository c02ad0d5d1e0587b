// The canvas: zoom, pan, window and level, the heat map, and slices.

import { byId, element } from "./page.js";

const canvas = byId("canvas");
const windowed = element("canvas");
const sliders = Object.fromEntries(["heat", "width", "level", "slice"].map((id) => [id, byId(id)]));
let frames = [];
let caption = () => "";
let zoom = 1;
let pan = [0, 0];
let painted = "";
let heatBefore = 100;

const frame = () => frames[sliders.slice.valueAsNumber];

export async function decode(sent) {
  return Promise.all(sent.map(async (one) => {
    const text = atob(one.greys);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const heat = one.heat && element("img", { src: one.heat });
    await heat?.decode();
    return { ...one, heat, greys: one.bits === 8 ? bytes : new Uint16Array(bytes.buffer) };
  }));
}

/** `describe` gives a frame's caption. */
export function show(decoded, describe = () => "") {
  [frames, caption, painted] = [decoded, describe, ""];
  sliders.slice.max = Math.max(0, frames.length - 1);
  sliders.slice.value = Math.floor(frames.length / 2);
  byId("slices").hidden = frames.length < 2;
  reset();
}

export function goToSlice(number) {
  sliders.slice.value = frames.findIndex((one) => one.number === number);
  draw();
}

export function reset() {
  [zoom, pan] = [1, [0, 0]];
  sliders.width.value = sliders.level.value = 0;
  draw();
}

export function nudge(slider, by) {
  sliders[slider].value = sliders[slider].valueAsNumber + by;
  draw();
}

export function toggleHeat() {
  const now = sliders.heat.valueAsNumber;
  heatBefore = now || heatBefore;
  nudge("heat", now ? -now : heatBefore);
}

export function move(across, down) {
  pan = [pan[0] + across, pan[1] + down];
  draw();
}

/** `around` is the point that stays put, from the canvas's centre. */
export function magnify(factor, around = [0, 0]) {
  const next = Math.min(20, Math.max(0.5, zoom * factor));
  pan = pan.map((offset, axis) => around[axis] + ((offset - around[axis]) * next) / zoom);
  zoom = next;
  draw();
}

function applyWindow({ greys, rows, columns, bits, window: [low, high] }) {
  const state = [sliders.slice, sliders.width, sliders.level].map((slider) => slider.value).join();
  if (state === painted) return;
  painted = state;
  const width = (high - low || 1) * 2 ** (sliders.width.value / 100);
  const black = (low + high) / 2 + ((high - low) * sliders.level.value) / 100 - width / 2;
  const shades = Uint32Array.from({ length: 2 ** bits }, (_, grey) =>
    0xff000000 + 0x010101 * Math.min(255, Math.max(0, Math.round((255 * (grey - black)) / width))));
  const image = new ImageData(columns, rows);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < pixels.length; i++) pixels[i] = shades[greys[i]];
  Object.assign(windowed, { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);
}

function draw() {
  const { clientWidth: across, clientHeight: down } = canvas;
  Object.assign(canvas, { width: across * devicePixelRatio, height: down * devicePixelRatio });
  const shown = frame();
  byId("corner-right").textContent = shown ? `${caption(shown)}\nZoom ${zoom.toFixed(1)}×`.trim() : "";
  if (!shown) return;
  applyWindow(shown);
  const pen = canvas.getContext("2d");
  const scale = zoom * Math.min(across / shown.width, down / shown.height);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.translate(across / 2 + pan[0], down / 2 + pan[1]);
  pen.scale(scale, scale);
  pen.translate(-shown.width / 2, -shown.height / 2);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(windowed, 0, 0, shown.width, shown.height);
  pen.globalAlpha = sliders.heat.value / 100;
  if (shown.heat) pen.drawImage(shown.heat, ...shown.area);
}

for (const slider of Object.values(sliders)) slider.oninput = draw;
byId("zoom-in").onclick = () => magnify(1.25);
byId("zoom-out").onclick = () => magnify(0.8);
byId("reset").onclick = reset;
new ResizeObserver(draw).observe(canvas);
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = ({ buttons, movementX, movementY }) => {
  if (buttons === 1) move(movementX, movementY);
  if (buttons === 2) {
    sliders.width.value = sliders.width.valueAsNumber + movementX;
    nudge("level", Math.round(movementY / 2));
  }
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  if (frames.length > 1 && !event.ctrlKey) return nudge("slice", Math.sign(event.deltaY));
  const around = [event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2];
  magnify(1.15 ** -Math.sign(event.deltaY), around);
}, { passive: false });
