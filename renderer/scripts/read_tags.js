// The tags that decide a page's verdict.
(finalUrl, maxChars) => {
  const contents = (selector) =>
    Array.from(document.querySelectorAll(selector))
      .map((meta) => (meta.getAttribute("content") ?? "").toWellFormed())
      .filter((content) => content.length <= maxChars);

  const href = document.querySelector("link[rel~=canonical i]")?.getAttribute("href");
  let canonical = null;
  try {
    if (href?.trim() && href.length <= maxChars) canonical = new URL(href, finalUrl).href;
  } catch {
    // An unparseable link says nothing about the page.
  }
  return {
    canonical,
    robots: contents("meta[name=robots i], meta[name=googlebot i]"),
    statuses: contents("head meta[name=prerender-status-code i]"),
    headers: contents("head meta[name=prerender-header i]"),
  };
};
