// Copies the page into a document with no window, where nothing loads, no custom element
// upgrades and no observer of the page fires.
() => {
  const inert = document.implementation.createHTMLDocument("");
  // The ShadyDOM polyfill keeps the real DOM flat, and patches `importNode` to hide that.
  const isShady = Boolean(window.ShadyDOM?.inUse);
  if (isShady) window.ShadyDOM.flush?.();
  const importNode = inert.__shady_native_importNode ?? inert.importNode;

  const copies = new Map();
  const hosts = [];
  const styles = [];
  const copyOf = (node) => {
    const copy = importNode.call(inert, node, true);
    if (node.nodeType !== inert.ELEMENT_NODE) return copy;
    const originals = document.createTreeWalker(node, NodeFilter.SHOW_ELEMENT);
    const twins = inert.createTreeWalker(copy, NodeFilter.SHOW_ELEMENT);
    for (let live = node, twin = copy; live; live = originals.nextNode(), twin = twins.nextNode()) {
      copies.set(live, twin);
      if (live.localName === "style") styles.push(live);
      else if (!isShady && live.shadowRoot instanceof ShadowRoot) hosts.push(live);
    }
    return copy;
  };

  const root = copyOf(document.documentElement);
  // Not `replaceChild`: the polyfill's inserts first, and a document cannot hold two elements.
  inert.removeChild(inert.documentElement);
  inert.appendChild(root);

  // Unlike `querySelectorAll`, this looks inside templates, which are serialised too.
  const all = (selector, within = root) => [
    ...within.querySelectorAll(selector),
    ...Array.from(within.querySelectorAll("template")).flatMap((template) =>
      template.content ? all(selector, template.content) : [],
    ),
  ];
  const newStyle = (text) => {
    const style = inert.createElement("style");
    style.textContent = text;
    return style;
  };
  // `copies` maps live elements to their copies; `hosts` and `styles` are live, and grow with
  // each call of `copyOf`.
  return { inert, root, copies, hosts, styles, copyOf, all, newStyle };
};
