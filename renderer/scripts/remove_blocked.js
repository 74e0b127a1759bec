// Drops the elements that would load a blocked URL. Links to such URLs are content, and stay.
({ all }, { blockedUrls }) => {
  const blocked = new Set(blockedUrls);
  const loaders = {
    src: "[src]",
    href: "link[href]:not([rel~=canonical i], [rel~=alternate i])",
    data: "object[data]",
  };
  for (const [name, selector] of Object.entries(loaders)) {
    for (const element of all(selector)) {
      const url = URL.parse(element.getAttribute(name), document.baseURI);
      if (blocked.has(url?.href)) element.remove();
    }
  }
};
