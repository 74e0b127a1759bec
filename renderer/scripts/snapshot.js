// The page as HTML. Scripts go, so that they cannot run again over the finished page; data stays.
() => {
  const root = document.documentElement.cloneNode(true);
  for (const script of root.querySelectorAll("script")) {
    if (!/json/i.test(script.type)) script.remove();
  }
  const doctype = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
  return doctype + root.outerHTML;
};
