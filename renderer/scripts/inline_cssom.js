// Writes out the rules that scripts made through the CSSOM, which are in no element's text.
({ inert, root, copies, styles, newStyle }, _options, css) => {
  const currentText = (written, sheet) => {
    const rules = Array.from(sheet.cssRules);
    if (!written.trim()) return css.textOf(rules);
    // The author's text is kept where possible: it has rules for other browsers too.
    const parsed = css.textOf(css.parse(written).cssRules);
    const live = css.textOf(rules.filter((rule) => !(rule instanceof CSSImportRule)));
    if (live === parsed) return written;
    const extended = `${written}\n${live.slice(parsed.length)}`;
    // The written text may end inside a comment or a block, and swallow what follows.
    const isSound = live.startsWith(parsed) && css.textOf(css.parse(extended).cssRules) === live;
    return isSound ? extended : css.textOf(rules);
  };

  for (const live of styles) {
    const style = copies.get(live);
    if (!live.sheet || !root.contains(style)) continue;
    const text = currentText(style.textContent, live.sheet);
    if (text !== style.textContent) style.textContent = text;
    if (live.sheet.disabled) style.setAttribute("media", "not all");
  }

  // Adopted sheets come after all others in the cascade.
  for (const sheet of document.adoptedStyleSheets) {
    if (sheet.disabled || !sheet.cssRules.length) continue;
    const style = newStyle(css.textOf(sheet.cssRules));
    if (sheet.media.length) style.setAttribute("media", sheet.media.mediaText);
    (inert.body ?? root).appendChild(style);
  }
};
