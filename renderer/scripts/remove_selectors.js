// Removes the elements that the settings name.
({ all }, { removeSelectors }) => {
  for (const selector of removeSelectors) {
    try {
      for (const element of all(selector)) element.remove();
    } catch {
      // An invalid selector matches nothing, and the others still apply.
    }
  }
};
