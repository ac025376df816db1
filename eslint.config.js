import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target/", ".tools/", "examples/*/{.venv,dist,generated}/", "packages/npm/{dist,src/generated}/"] },
  js.configs.recommended,
  ...typescript.configs.strict.map((config) => ({ ...config, files: ["{examples,packages}/**/*.ts"] })),
  {
    rules: {
      // tsc knows the browser's globals, and reports unknown names.
      "no-undef": "off",
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
