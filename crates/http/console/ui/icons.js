// Line drawings on a grid of 24.

import { svg } from "../lib/dom.js";

/** @type {(x: number, y: number, radius: number) => string} */
const circle = (x, y, radius) =>
  `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0` +
  `a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

const PATHS = {
  overview: "M3 12h4l3-7 4 14 3-7h4",
  map: [
    "M7 12c6 0 4-6 10-6M7 12c6 0 4 6 10 6",
    circle(5, 12, 2),
    circle(19, 6, 2),
    circle(19, 18, 2),
  ].join(""),
  topics: "M4 5h10M7 5v14h4M7 12h4M14 12h6M14 19h6",
  queue: "M3 7h18v10H3zM12 7v10M16.5 7v10",
  exchange: "M3 7h4l9 10h5M3 17h4l9-10h5M18 4l3 3-3 3M18 14l3 3-3 3",
  policy: `M4 8h9M17 8h3M4 16h3M11 16h9${circle(15, 8, 2)}${circle(9, 16, 2)}`,
  publish: "M21 3 3 10l7 4 4 7zM10 14l5-5",
  tap: `M2 12c5-9 15-9 20 0c-5 9-15 9-20 0${circle(12, 12, 2.5)}`,
  warning: "M12 4 2.5 20h19zM12 10v4M12 17v.01",
  connection: "M9 3v4M15 3v4M6 7h12v4a6 6 0 0 1-12 0zM12 17v4",
  session: `${circle(12, 12, 9)}M12 7v5l3 2`,
  leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  link: "M4 9h16M16 5l4 4M20 15H4M8 19l-4-4",
  user: `${circle(12, 8, 4)}M4 21a8 7 0 0 1 16 0`,
  vhost: "M12 3 3 8l9 5 9-5zM3 12l9 5 9-5M3 16l9 5 9-5",
  cluster: [
    "M10.5 8 7 15M13.5 8l3.5 7M8.5 18h7",
    circle(12, 5.5, 2.5),
    circle(5.5, 18, 2.5),
    circle(18.5, 18, 2.5),
  ].join(""),
  file: "M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h6",
  theme: `${circle(12, 12, 9)}M12 3v18M12 8h7M12 12h9M12 16h7`,
  menu: "M4 6h16M4 12h16M4 18h16",
  add: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6 6 18",
  check: "M5 12.5l4.5 4.5L19 7",
  chevron: "M9 6l6 6-6 6",
  search: `${circle(11, 11, 6)}M16 16l4 4`,
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg(
    "svg.icon",
    { viewBox: "0 0 24 24", "aria-hidden": true },
    svg("path", { d: PATHS[name] }),
  );
}
