// What the steps that read or rewrite CSS have in common.
() => {
  const TOKEN = /\\[\da-f]{1,6} ?|\\.|"(?:\\.|[^"\\])*"|[^]/giu;
  // How Chromium prints a shorthand that has var() and is partly overridden: the value is gone.
  const LOST_VALUE = /[{;]\s+[a-z][\w-]*: ;/;

  // Splits a selector before each token that is outside brackets and strings and passes the test.
  const splitBefore = (text, startsPiece) => {
    const pieces = [""];
    let depth = 0;
    let previous = "";
    for (const token of text.match(TOKEN) ?? []) {
      if (depth === 0 && startsPiece(token, previous)) pieces.push("");
      if (token === "(" || token === "[") depth++;
      if (token === ")" || token === "]") depth--;
      pieces[pieces.length - 1] += token;
      previous = token;
    }
    return pieces;
  };
  const isCombinator = (text) => /^[ >+~]+$/.test(text);

  const parse = (text) => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(text);
    return sheet;
  };
  const textOf = (rules) => Array.from(rules).map((rule) => rule.cssText).join("\n");

  return {
    parse,
    textOf,
    isCombinator,
    selectorsIn: (list) =>
      splitBefore(list, (token) => token === ",").map((text) => text.replace(/^, */, "")),
    // Compound selectors, with the combinators between them as items of their own.
    compoundsIn: (selector) =>
      splitBefore(selector, (token, last) => isCombinator(token) !== isCombinator(last)).filter(Boolean),
    // What comes before the first pseudo-class or pseudo-element, then each of those.
    pseudosIn: (compound) => splitBefore(compound, (token, last) => token === ":" && last !== ":"),
    // The sheet of a style element, or null if writing it out again would lose something.
    rewritable: (style) => {
      const isCss = /^(text\/css)?$/i.test(style.getAttribute("type") ?? "");
      // A constructed sheet drops @import.
      if (!isCss || /@import/i.test(style.textContent)) return null;
      const sheet = parse(style.textContent);
      return LOST_VALUE.test(textOf(sheet.cssRules)) ? null : sheet;
    },
    compact: (text) =>
      text.replace(
        /("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|: ;)|;\s*(\})\s*|\s*([{};,])\s*|(:) /g,
        (_, ...kept) => kept.slice(0, 4).join(""),
      ),
  };
};
