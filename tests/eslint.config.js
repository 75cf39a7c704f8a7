// Paths are relative to the repository's root, where .ci/run passes this file as --config.
import js from "@eslint/js";
import globals from "globals";

const IN_BROWSER = [
  "crates/http/console/**/*.js",
  "crates/ws-json/src/warren.js",
  "examples/**/*.js",
  "tests/interop/page/*.js",
  "tests/capture/json_requests.js",
];

export default [
  { ignores: ["target/", "tests/.tools/", "examples/.venv/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: IN_BROWSER, languageOptions: { globals: globals.browser } },
  { ignores: IN_BROWSER, languageOptions: { globals: globals.node } },
];
