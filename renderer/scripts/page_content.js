// What the fingerprint covers: what a reader or a search engine takes from the page.
({ inert, root }) => {
  const UNSEEN = new Set(["head", "script", "style", "noscript", "iframe"]);
  const isUnseen = (node) => UNSEEN.has(node.localName) || node.hasAttribute("hidden");
  const words = [];
  const walker = inert.createTreeWalker(root, NodeFilter.SHOW_ELEMENT | NodeFilter.SHOW_TEXT);
  const skipChildren = () => {
    while (!walker.nextSibling()) if (!walker.parentNode()) return null;
    return walker.currentNode;
  };
  for (let node = walker.nextNode(); node; ) {
    const isText = node.nodeType === inert.TEXT_NODE;
    if (!isText && isUnseen(node)) {
      node = skipChildren();
      continue;
    }
    // The space keeps the cells "1", "23" apart from "12", "3".
    words.push(isText ? node.data : " ");
    node = walker.nextNode();
  }

  const each = (selector, read) => Array.from(root.querySelectorAll(selector)).map(read).join("\n");
  return [
    words.join("").replace(/\s+/g, " ").trim(),
    each("head title", (title) => title.textContent.trim()),
    each("meta[name=description i]", (meta) => meta.getAttribute("content")),
    each("link[rel~=canonical i]", (link) => link.getAttribute("href")),
    each("a[href], area[href]", (link) => link.getAttribute("href")),
    each('script[type^="application/ld+json" i]', (script) => script.textContent.trim()),
  ].join("\0");
};
