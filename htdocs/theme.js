// Light or dark: as the system has it, until the user chooses the other.

const KEY = "ballast-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

const system = () => (prefersDark.matches ? "dark" : "light");

/** A browser that blocks storage throws on any use of it. @param {(storage: Storage) => unknown} use */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

/** Returns the function that switches. @param {() => void} onChange */
export function startTheme(onChange) {
  function follow() {
    root.dataset.theme = String(withStorage((storage) => storage.getItem(KEY)) ?? system());
  }
  follow();
  prefersDark.addEventListener("change", () => {
    follow();
    onChange();
  });
  return () => {
    const theme = root.dataset.theme === "dark" ? "light" : "dark";
    root.dataset.theme = theme;
    withStorage((storage) => (theme === system() ? storage.removeItem(KEY) : storage.setItem(KEY, theme)));
    onChange();
  };
}
