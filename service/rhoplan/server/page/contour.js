// Where a function of the plane is negative, by marching squares.

const CELL = 5; // Pixels.

/**
 * Within `width` by `height` pixels: SVG paths of the `area` and of its `edge`, and `middle`, the place in it that is
 * nearest its centre, or null if it is empty. A value that is not a number counts as negative.
 */
export function contour(valueAt, width, height) {
  const corner = (x, y) => {
    const value = valueAt(x, y);
    return { x, y, value, inside: !(value >= 0) };
  };
  const steps = (length) => Array.from({ length: Math.ceil(length / CELL) + 1 }, (_, index) => index * CELL);
  const grid = steps(height).map((y) => steps(width).map((x) => corner(x, y)));
  const text = (points) => `M${points.map(({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`;
  const [area, edge] = [[], []];
  grid.slice(1).forEach((below, row) => {
    const above = grid[row];
    let run = null; // Where the present run of whole cells began.
    for (let column = 0; column < above.length; column++) {
      const corners = [above[column], above[column + 1], below[column + 1], below[column]];
      const count = corners.filter((each) => each?.inside).length;
      if (count === 4) {
        run ??= column;
        continue;
      }
      if (run !== null) area.push(`${text([above[run], above[column], below[column], below[run]])}Z`);
      run = null;
      if (!count || !corners[1]) continue;
      const outline = cut(corners);
      area.push(`${text(outline)}Z`);
      outline.forEach(
        (point, index) => point.leaving && edge.push(text([point, outline[(index + 1) % outline.length]])),
      );
    }
  });
  return { area: area.join(""), edge: edge.join(""), middle: middleOf(grid.flat().filter(({ inside }) => inside)) };
}

/** The part of a cell that is inside, as its corners there and the crossings of its sides. */
function cut(corners) {
  return corners.flatMap((from, index) => {
    const to = corners[(index + 1) % 4];
    const kept = from.inside ? [from] : [];
    if (from.inside === to.inside) return kept;
    const exact = from.value / (from.value - to.value);
    const share = Number.isFinite(exact) ? exact : 0.5;
    return [
      ...kept,
      { x: from.x + share * (to.x - from.x), y: from.y + share * (to.y - from.y), leaving: from.inside },
    ];
  });
}

function middleOf(points) {
  if (!points.length) return null;
  const [x, y] = ["x", "y"].map((axis) => points.reduce((total, point) => total + point[axis], 0) / points.length);
  const distance = (point) => Math.hypot(point.x - x, point.y - y);
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}
