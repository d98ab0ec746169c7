// Where a plane cuts a lesion's mask. Indices are [i, j, k] within the mask's own box.

import { dot, minus } from './viewports.js';

const decoded = new WeakMap();

/** The voxels as [k, j, i], from runs that are in turn outside and inside the lesion. */
export function voxelsOf(outline) {
  if (!decoded.has(outline)) {
    const voxels = new Uint8Array(outline.shape_kji.reduce((a, b) => a * b));
    outline.runs.reduce((start, length, run) => {
      voxels.fill(run % 2, start, start + length);
      return start + length;
    }, 0);
    decoded.set(outline, voxels);
  }
  return decoded.get(outline);
}

/** The lattice of voxels that the plane runs through: two axes along it, and one across it. */
function latticeOn(plane, grid) {
  const { origins_mm: origins, steps_mm: steps } = grid;
  const slopes = steps.map(step => dot(step, plane.normal));
  const place = (origin, index) =>
    origin.map(
      (value, axis) =>
        value +
        dot(
          index,
          steps.map(step => step[axis]),
        ),
    );
  if (Math.hypot(slopes[0], slopes[1]) < 1e-3) {
    // An acquired slice has its own origin, which keeps tilt and uneven spacing exact.
    const k = origins.findIndex(origin => Math.abs(plane.height(origin)) < grid.reach_mm);
    if (k < 0) return null;
    return { u: 0, v: 1, index: (i, j) => [i, j, k], mm: (i, j) => place(origins[k], [i, j, 0]) };
  }
  const leans = slopes.map((slope, axis) => Math.abs(slope) / Math.hypot(...steps[axis]));
  const across = leans.indexOf(Math.max(...leans));
  const [u, v] = [0, 1, 2].filter(axis => axis !== across);
  const start = plane.height(origins[0]);
  const index = (a, b) => {
    const depth = -(start + a * slopes[u] + b * slopes[v]) / slopes[across];
    return Object.assign([], { [u]: a, [v]: b, [across]: depth });
  };
  return { u, v, index, mm: (a, b) => place(origins[0], index(a, b)) };
}

/** The cut as canvas paths: rectangles that cover its voxels, and the edges around them. */
export function section({ outline, grid }, plane, toCanvas) {
  const lattice = latticeOn(plane, grid);
  if (!lattice) return null;
  const voxels = voxelsOf(outline);
  const size = [...outline.shape_kji].reverse();
  const inside = (a, b) => {
    const [i, j, k] = lattice.index(a, b).map(Math.round);
    const inBox = i >= 0 && j >= 0 && k >= 0 && i < size[0] && j < size[1] && k < size[2];
    return inBox && voxels[(k * size[1] + j) * size[0] + i] === 1;
  };
  const zero = toCanvas(lattice.mm(-0.5, -0.5));
  const right = minus(toCanvas(lattice.mm(0.5, -0.5)), zero);
  const down = minus(toCanvas(lattice.mm(-0.5, 0.5)), zero);
  const corner = (a, b) => zero.map((value, axis) => value + a * right[axis] + b * down[axis]);

  const [areas, edges] = [[], []];
  let above = [];
  for (let b = 0; b <= size[lattice.v]; b++) {
    const row = Array.from({ length: size[lattice.u] + 1 }, (_, a) => inside(a, b));
    let start;
    row.forEach((here, a) => {
      if (here !== Boolean(above[a])) edges.push([corner(a, b), corner(a + 1, b)]);
      if (here === Boolean(row[a - 1])) return;
      edges.push([corner(a, b), corner(a, b + 1)]);
      if (here) start = a;
      else areas.push([corner(start, b), corner(a, b), corner(a, b + 1), corner(start, b + 1)]);
    });
    above = row;
  }
  return areas.length ? { areas, edges } : null;
}
