// Runs the post-processing steps on a copy of the page. snapshot.py supplies the other scripts.
(parts, steps, options) => {
  const copy = parts.copy_page();
  const css = parts.css_tools();
  for (const step of steps) step(copy, options, css);
  const content = parts.page_content(copy);
  const html = parts.serialise(copy);
  if (html.length > options.maxChars) return { html: null, chars: html.length };
  // UTF-8 cannot hold a lone surrogate.
  return { html: html.toWellFormed(), content: content.toWellFormed() };
};
