// Light or dark: as the system says, until the user chooses the other.

const KEY = "warren.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

export function switchTheme() {
  const isSystemDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const [usual, other] = isSystemDark ? ["dark", "light"] : ["light", "dark"];
  if ((localStorage.getItem(KEY) ?? usual) === usual) localStorage.setItem(KEY, other);
  else localStorage.removeItem(KEY);
  applyTheme();
}
