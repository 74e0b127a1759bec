// Writes inline CSS again without comments and spare white space, where that is shorter.
({ all }, _options, css) => {
  for (const style of all("style")) {
    const sheet = css.rewritable(style);
    if (!sheet) continue;
    const text = css.compact(css.textOf(sheet.cssRules));
    if (text.length < style.textContent.length) style.textContent = text;
  }
};
