// Light or dark: the system's, until the user chooses.

import { h } from "./dom.js";

const KEY = "toolscore-theme";
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(KEY) ?? "";

export const brand = () => h(".brand", h("img", { src: "static/icon.svg", alt: "", width: 22, height: 22 }), "ToolScore");

export function themeButton() {
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  const label = () => (isDark() ? "Light" : "Dark");
  const change = (event) => {
    localStorage.setItem(KEY, (root.dataset.theme = isDark() ? "light" : "dark"));
    event.target.textContent = label();
  };
  const button = h("button.small", { onclick: change }, label());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => (button.textContent = label()));
  return button;
}
