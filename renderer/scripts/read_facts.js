// The raw material of a page's facts. Whatever is over its limit stays in the page.
(maxChars, maxJsonLdChars) => {
  const fact = (text) => {
    const line = text?.replace(/[\t\n\f\r ]+/g, " ").trim();
    return line && line.length <= maxChars ? line.toWellFormed() : null;
  };
  const blocks = Array.from(document.querySelectorAll('script[type^="application/ld+json" i]')).map(
    (script) => script.textContent.toWellFormed(),
  );
  const jsonLdChars = blocks.reduce((sum, block) => sum + block.length, 0);
  return {
    // Not `document.title`, which an element named "title" replaces.
    title: fact(document.querySelector("title:not(svg title)")?.textContent),
    description: fact(document.querySelector("meta[name=description i]")?.getAttribute("content")),
    h1: fact(document.querySelector("h1")?.textContent),
    jsonLd: jsonLdChars <= maxJsonLdChars ? blocks : [],
  };
};
