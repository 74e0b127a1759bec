// Removes the attributes that the settings name, from every element.
({ root, all }, { removeAttributes }) => {
  for (const name of removeAttributes) {
    for (const element of [root, ...all(`[${CSS.escape(name)}]`)]) element.removeAttribute(name);
  }
};
