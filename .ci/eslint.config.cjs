const globals = require("globals");

module.exports = [
  { ignores: ["**/target/"] },
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["fdr-view/page/*.js"], languageOptions: { globals: globals.browser } },
  // Parts of these run in the page.
  { ignores: ["fdr-view/page/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
