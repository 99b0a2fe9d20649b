"use strict";
// The 3D maps. Triangles are filled in software, so the page needs no graphics card, prints,
// and is not held to a browser's limit on WebGL contexts. Space is LPS, as everywhere.

const SIZE = 440;
const RADIUS = SIZE * 0.49;
const UNITS_PER_MM = 20;
const PEN = {
  font: "18px sans-serif", textAlign: "center", textBaseline: "middle",
  fillStyle: "#47596c", strokeStyle: "#98a4b1", lineWidth: 2,
};
const REGIONS = ["cranial", "caudal", "anterior", "posterior", "medial", "lateral"];
const AXES = [["L", "R"], ["P", "A"], ["S", "I"]];
// [turn about the body's axis, tilt], in degrees.
const VIEWS = {
  Anterior: [0, 0], Posterior: [180, 0], Left: [90, 0], Right: [-90, 0],
  Cranial: [0, 90], Caudal: [0, -90],
};
const PALETTES = {
  median: ramp(["#1d4f91", "#62a3d2", "#f2f1ee", "#ee9068", "#a81c28"]),
  range: ramp(["#f2f1ee", "#cfc3e4", "#a080c8", "#7040a5", "#3c1368"]),
};

function ramp(colours) {
  const stops = colours.map((hex) => [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16)));
  return Array.from({ length: 256 }, (_, i) => {
    const at = (i / 255.001) * (stops.length - 1), low = Math.floor(at);
    return stops[low].map((value, c) => value + (stops[low + 1][c] - value) * (at - low));
  });
}

function decode(text, Kind) {
  return new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}

function signed(mm) {
  const text = Math.abs(mm).toFixed(1);
  return text === "0.0" ? text : (mm > 0 ? "+" : "−") + text;
}

/** The screen's right, its up, and the way to the viewer, in patient space. */
function basis([turn, tilt]) {
  const [a, b] = [turn, tilt].map((degrees) => (degrees * Math.PI) / 180);
  const [sinA, cosA, sinB, cosB] = [Math.sin(a), Math.cos(a), Math.sin(b), Math.cos(b)];
  return [[cosA, sinA, 0], [-sinA * sinB, cosA * sinB, cosB], [sinA * cosB, -cosA * cosB, sinB]];
}

function vertexNormals(vertices, faces) {
  const normals = new Float32Array(vertices.length);
  for (let f = 0; f < faces.length; f += 3) {
    const [a, b, c] = [faces[f] * 3, faces[f + 1] * 3, faces[f + 2] * 3];
    for (let k = 0; k < 3; k++) {
      const i = (k + 1) % 3, j = (k + 2) % 3;
      const part = (vertices[b + i] - vertices[a + i]) * (vertices[c + j] - vertices[a + j])
        - (vertices[b + j] - vertices[a + j]) * (vertices[c + i] - vertices[a + i]);
      for (const corner of [a, b, c]) normals[corner + k] += part;
    }
  }
  return normals;
}

function load(figure) {
  const data = JSON.parse(figure.dataset.surface);
  const vertices = Float32Array.from(decode(data.vertices, Int16Array));
  for (let k = 0; k < 3; k++) {
    const along = vertices.filter((_, i) => i % 3 === k);
    const middle = (Math.min(...along) + Math.max(...along)) / 2;
    for (let i = k; i < vertices.length; i += 3) vertices[i] -= middle;
  }
  let radius = 0;
  for (let i = 0; i < vertices.length; i += 3) {
    radius = Math.max(radius, Math.hypot(vertices[i], vertices[i + 1], vertices[i + 2]));
  }
  const faces = decode(data.faces, Uint16Array);
  return {
    vertices, faces, radius,
    normals: vertexNormals(vertices, faces),
    percentiles: Float32Array.from(decode(data.percentiles, Int16Array), (v) => v / UNITS_PER_MM),
    regions: decode(data.regions, Uint8Array),
    view: [figure.dataset.side === "right" ? -55 : 55, 15],
    vertexAt: new Int32Array(SIZE * SIZE),
    canvases: [...figure.querySelectorAll("canvas")],
    readout: figure.querySelector("output"),
  };
}

/** For each vertex: pixel x and y, depth, brightness, and its place in both palettes. */
function project(shape, axes, scaleMm) {
  const { vertices, normals, percentiles } = shape;
  const zoom = RADIUS / shape.radius;
  return Array.from({ length: vertices.length / 3 }, (_, v) => {
    const i = v * 3;
    const turned = (p) => axes.map(([x, y, z]) => x * p[i] + y * p[i + 1] + z * p[i + 2]);
    const [x, y, depth] = turned(vertices), normal = turned(normals);
    const lit = (-0.3 * normal[0] + 0.4 * normal[1] + 0.866 * normal[2]) / Math.hypot(...normal);
    return [
      SIZE / 2 + x * zoom, SIZE / 2 - y * zoom, depth, 0.52 + 0.48 * Math.max(lit || 0, 0),
      127.5 * (1 + percentiles[i + 1] / scaleMm),
      (127.5 * (percentiles[i + 2] - percentiles[i])) / scaleMm,
    ];
  });
}

function draw(shape) {
  const axes = basis(shape.view);
  const points = project(shape, axes, Number(scale.value));
  const images = shape.canvases.map(() => new ImageData(SIZE, SIZE));
  const pixels = images.map((image) => image.data), palettes = Object.values(PALETTES);
  const depths = new Float32Array(SIZE * SIZE).fill(-Infinity);
  const { faces, vertexAt } = shape;
  vertexAt.fill(-1);
  for (let f = 0; f < faces.length; f += 3) {
    const a = points[faces[f]], b = points[faces[f + 1]], c = points[faces[f + 2]];
    const area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
    if (area >= 0) continue; // it faces away
    const left = Math.ceil(Math.min(a[0], b[0], c[0])), right = Math.max(a[0], b[0], c[0]);
    const bottom = Math.max(a[1], b[1], c[1]);
    for (let y = Math.ceil(Math.min(a[1], b[1], c[1])); y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const u = ((b[0] - x) * (c[1] - y) - (b[1] - y) * (c[0] - x)) / area;
        const v = ((c[0] - x) * (a[1] - y) - (c[1] - y) * (a[0] - x)) / area;
        const w = 1 - u - v, at = y * SIZE + x, depth = u * a[2] + v * b[2] + w * c[2];
        if (Math.min(u, v, w) < -1e-6 || depth <= depths[at]) continue;
        depths[at] = depth;
        vertexAt[at] = faces[f + (u > v && u > w ? 0 : v > w ? 1 : 2)];
        const light = u * a[3] + v * b[3] + w * c[3];
        for (let k = 0; k < 2; k++) {
          const place = u * a[4 + k] + v * b[4 + k] + w * c[4 + k];
          const colour = palettes[k][Math.min(255, Math.max(0, Math.round(place)))];
          for (let part = 0; part < 3; part++) pixels[k][at * 4 + part] = colour[part] * light;
          pixels[k][at * 4 + 3] = 255;
        }
      }
    }
  }
  shape.canvases.forEach((canvas, k) => canvas.getContext("2d").putImageData(images[k], 0, 0));
  const [first, second] = shape.canvases.map((canvas) => Object.assign(canvas.getContext("2d"), PEN));
  drawBearings(first, axes);
  drawRuler(second, shape.radius / UNITS_PER_MM);
}

function drawRuler(context, radiusMm) {
  const mm = [100, 50, 20, 10, 5, 2].find((length) => length < radiusMm / 2) ?? 1;
  const length = (mm / radiusMm) * RADIUS;
  context.stroke(new Path2D(`M${SIZE - 8} 36h${-length}`));
  context.fillText(`${mm} mm`, SIZE - 8 - Math.max(length / 2, 32), 20);
}

/** Three arms, each lettered at the end that is nearer the viewer. */
function drawBearings(context, [right, up, towards]) {
  const x = 52, y = SIZE - 52;
  AXES.forEach((letters, k) => {
    if (Math.abs(towards[k]) > 0.97) return;
    const way = towards[k] < -0.01 ? -1 : 1, dx = way * right[k], dy = -way * up[k];
    const beyond = 28 + 13 / Math.hypot(dx, dy);
    context.stroke(new Path2D(`M${x} ${y}l${28 * dx} ${28 * dy}`));
    context.fillText(letters[way > 0 ? 0 : 1], x + beyond * dx, y + beyond * dy);
  });
}

function drawKeys() {
  for (const canvas of document.querySelectorAll("[data-key]")) {
    const context = canvas.getContext("2d"), kind = canvas.dataset.key, mm = Number(scale.value);
    for (let x = 0; x < canvas.width; x++) {
      context.fillStyle = `rgb(${PALETTES[kind][Math.round((x * 255) / (canvas.width - 1))]})`;
      context.fillRect(x, 0, 1, 1);
    }
    canvas.nextElementSibling.replaceChildren(...[0, 0.5, 1, 1.5, 2].map((step) => {
      const text = kind === "median" ? signed((step - 1) * mm) : (step * mm).toFixed(1);
      return Object.assign(document.createElement("span"), { textContent: text });
    }));
  }
}

function follow(shape, canvas) {
  canvas.width = canvas.height = SIZE;
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointerleave = () => (shape.readout.value = "");
  canvas.onpointermove = (event) => {
    shape.readout.value = "";
    if (canvas.hasPointerCapture(event.pointerId)) {
      const [turn, tilt] = shape.view;
      shape.view = [turn - event.movementX * 0.7, Math.min(90, Math.max(-90, tilt + event.movementY * 0.7))];
      return draw(shape);
    }
    const [x, y] = [event.offsetX, event.offsetY].map((at) => Math.floor((at * SIZE) / canvas.clientWidth));
    const vertex = shape.vertexAt[y * SIZE + x];
    if (vertex >= 0) {
      const [low, median, high] = [0, 1, 2].map((k) => signed(shape.percentiles[vertex * 3 + k]));
      shape.readout.value = `${REGIONS[shape.regions[vertex]]}: ${median} mm (${low} to ${high})`;
    }
  };
}

const scale = document.getElementById("scale");
if (scale) {
  const shapes = [...document.querySelectorAll("[data-surface]")].map(load);
  for (const shape of shapes) shape.canvases.forEach((canvas) => follow(shape, canvas));
  // One shape a task, so that the page scrolls while they are drawn.
  const drawAll = () => shapes.forEach((shape) => setTimeout(draw, 0, shape));
  for (const button of document.querySelectorAll("[data-view]")) {
    button.onclick = () => {
      for (const shape of shapes) shape.view = VIEWS[button.dataset.view];
      drawAll();
    };
  }
  scale.onchange = () => (drawKeys(), drawAll());
  scale.onchange();
}
