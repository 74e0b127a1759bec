// Resolves once the DOM has not changed for `quietMs`, or after `limitMs` if it never rests.
([quietMs, limitMs]) =>
  new Promise((resolve) => {
    let quiet = setTimeout(finish, quietMs);
    const limit = setTimeout(finish, limitMs);
    const observer = new MutationObserver(() => {
      clearTimeout(quiet);
      quiet = setTimeout(finish, quietMs);
    });
    observer.observe(document, { attributes: true, characterData: true, childList: true, subtree: true });

    function finish() {
      observer.disconnect();
      clearTimeout(quiet);
      clearTimeout(limit);
      resolve();
    }
  });
