import js from "@eslint/js";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["htdocs/vendor/"] },
  js.configs.recommended,
  {
    rules: {
      // tsc knows the browser's globals, and reports any name that is not one.
      "no-undef": "off",
      eqeqeq: "error",
      "prefer-const": "error",
      "no-shadow": "error",
      "no-eval": "error",
      "max-lines": ["error", 350],
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Use h() in dom.js." }))],
    },
  },
];
