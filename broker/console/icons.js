// Line icons, each one path on a 24-unit grid.

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";

const PATHS = {
  alert: "M12 4 2.8 20h18.4zM12 10v4.5M12 17.3v.2",
  audit: "M6 3h9l4 4v14H6zM9.5 11h6M9.5 14.5h6M9.5 18h3",
  back: "m14 6-6 6 6 6",
  bell: "M5 17h14l-1.5-2.5V10a5.5 5.5 0 0 0-11 0v4.5zM10 20.5h4",
  check: "m5 12.5 4.5 4.5L19 7",
  clock: `${RING}M12 7.5V12l3 2`,
  cross: "m6.5 6.5 11 11M17.5 6.5l-11 11",
  eye: "M2.5 12Q6 5.5 12 5.5T21.5 12Q18 18.5 12 18.5T2.5 12zM12 9.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5z",
  file: "M6 3h9l4 4v14H6zM14.5 3v4.5H19",
  globe: `${RING}M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18`,
  grants: "M8 11a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM11 12l8.5-8.5M16 7l3 3",
  help: `${RING}M9.5 9.5a2.5 2.5 0 1 1 3.7 2.2c-.8.4-1.2 1-1.2 1.8M12 16.5v.2`,
  hosts: "M4 4.5h16v6H4zM4 13.5h16v6H4zM7.5 7.5h.2M7.5 16.5h.2",
  inbox: "M3.5 13 6 5h12l2.5 8v6h-17zM3.5 13h5l1.2 2.5h4.6l1.2-2.5h5",
  keyboard: "M3 6.5h18v11H3zM7 10.5h.2M10.3 10.5h.2M13.6 10.5h.2M16.9 10.5h.2M8.5 14h7",
  leave: "M10 4.5H5v15h5M10 12h10M16.5 8.5 20 12l-3.5 3.5",
  next: "m10 6 6 6-6 6",
  paste: "M8.5 5H6v16h12V5h-2.5M8.5 3.5h7v3h-7z",
  pause: "M9 6v12M15 6v12",
  play: "M8 5.5v13L18.5 12z",
  pointer: "m5.5 4.5 14 6-6.2 2.5-2.6 6.5z",
  reload: "M19 12a7 7 0 1 1-2.3-5.2M17.5 3v4.3h-4.3",
  sessions: "M3.5 5h17v14h-17zM3.5 9h17",
  stop: "M6.5 6.5h11v11h-11z",
  zoom: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.3 15.3 20 20M8 10.5h5M10.5 8v5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const [svg, path] = [document.createElementNS(namespace, "svg"), document.createElementNS(namespace, "path")];
  svg.setAttribute("class", "icon");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
