// Gives images the URLs that a lazy-loading script would have given them.
({ all }, { lazyAttributes }) => {
  const promote = (element, target, names) => {
    const value = names.map((name) => element.getAttribute(name)?.trim()).find(Boolean);
    // Some libraries use the same attributes as flags.
    if (value && /[./]/.test(value)) element.setAttribute(target, value);
  };
  for (const image of all("img")) promote(image, "src", lazyAttributes);
  for (const image of all("img, picture > source")) {
    promote(image, "srcset", ["data-srcset", "data-lazy-srcset"]);
  }
};
