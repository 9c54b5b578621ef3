import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "max-lines-per-function": ["error", 60],
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Build nodes with dom.js." })),
      ],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
