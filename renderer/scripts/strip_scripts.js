// Removes scripts, so that they cannot run again over the finished page. Data blocks stay.
({ all }) => {
  const CODE_TYPE = /^$|script|module|importmap|speculationrules/i;
  for (const script of all("script")) {
    const type = (script.getAttribute("type") ?? "").trim();
    if (CODE_TYPE.test(type) || script.hasAttribute("src")) script.remove();
  }
};
