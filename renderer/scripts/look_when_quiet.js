// Resolves once the page has no short timer ahead and its DOM has been quiet, and describes it.
async ({ quietMs, limitMs, mayScroll }) => {
  const watch = window[Symbol.for("rota.watch")];
  const CHECK_MS = 10;
  const MAX_SCROLL_STEPS = 40;
  const MAX_REFRESH_S = 10;
  const began = watch.now();

  async function rest() {
    // Whatever just answered may not have reached the page's code yet.
    const from = watch.now();
    while (watch.now() - began < limitMs) {
      const quietFor = watch.now() - Math.max(watch.lastActivity, from);
      if (quietFor >= quietMs && !watch.pending.size) return;
      await watch.sleep(Math.max(quietMs - quietFor, CHECK_MS));
    }
  }

  // Shows the page each part of itself that it watches for. Returns whether there was any.
  async function scrollThrough() {
    const height = () => document.scrollingElement?.scrollHeight ?? 0;
    const fresh = [...watch.observed];
    watch.observed.clear();
    let steps = 0;
    if (fresh.length) await watch.frame();
    const shown = [];
    for (const target of fresh) {
      if (!target.isConnected) continue;
      if (steps >= MAX_SCROLL_STEPS) {
        watch.observed.add(target);
        continue;
      }
      const before = target.getBoundingClientRect().top;
      target.scrollIntoView({ block: before > innerHeight ? "start" : "nearest", behavior: "instant" });
      if (target.getBoundingClientRect().top === before) continue;
      shown.push(target);
      steps += 1;
      await watch.frame();
    }
    // A sentinel at the end of a list is pushed down by what it loads, and is then due again.
    if (height() > (watch.scrolledHeight ?? 0)) shown.slice(-1).forEach((end) => watch.observed.add(end));
    if ((watch.listensToScroll || window.onscroll) && height() > (watch.scrolledHeight ?? innerHeight)) {
      const stride = Math.max(innerHeight, height() / MAX_SCROLL_STEPS);
      for (let top = watch.scrolledHeight ?? stride; top < height() + stride; top += stride) {
        if (steps++ > 2 * MAX_SCROLL_STEPS) break;
        const before = scrollY;
        scrollTo({ top, behavior: "instant" });
        if (scrollY !== before) await watch.frame();
      }
    }
    for (const [box, scrolledHeight] of watch.scrollers) {
      const before = box.scrollTop;
      watch.scrollers.set(box, box.scrollHeight);
      if (box.scrollHeight > scrolledHeight) box.scrollTo({ top: box.scrollHeight, behavior: "instant" });
      if (box.scrollTop === before) continue;
      steps += 1;
      await watch.frame();
    }
    // A page that fits the tall viewport cannot scroll, yet may be waiting to hear that it did.
    if ((watch.listensToScroll || window.onscroll) && !steps && height() > (watch.scrolledHeight ?? 0)) {
      document.dispatchEvent(new Event("scroll", { bubbles: true }));
      steps += 1;
    }
    watch.scrolledHeight = height();
    return fresh.length > 0 && steps === 0 ? "looked" : steps > 0;
  }

  function followRefresh() {
    const content = document.querySelector("meta[http-equiv=refresh i]")?.content ?? "";
    const [, delay, url] = content.match(/^\s*([\d.]+)\s*[;,\s]\s*(?:url\s*=\s*)?["']?([^"']+)/i) ?? [];
    const to = url && delay <= MAX_REFRESH_S ? URL.parse(url, document.baseURI) : null;
    if (!to || !/^https?:$/.test(to.protocol) || to.href.split("#")[0] === location.href.split("#")[0]) {
      return false;
    }
    location.replace(to);
    return true;
  }

  // A blank page, or one that says that it is loading, is worth more patience.
  function looksUnfinished() {
    const roots = [document.body, ...[...watch.shadowRoots].filter((root) => root.host.isConnected)];
    const busy = "[aria-busy=true], [class*=spinner i], [id*=spinner i], [class*=skeleton i]";
    const isShown = (element) => element?.checkVisibility({ opacityProperty: true, visibilityProperty: true });
    const isControl = (element) => element.matches("input, button, a, :has(input)");
    let hasContent = false;
    for (const root of roots.filter(Boolean)) {
      if ([...root.querySelectorAll(busy)].some((found) => isShown(found) && !isControl(found))) return true;
      const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
      for (let node; (node = texts.nextNode()); ) {
        const parent = node.parentElement;
        if (!/\S/.test(node.data) || /^(SCRIPT|STYLE|NOSCRIPT)$/.test(parent?.tagName)) continue;
        const saysLoading = /^\s*(loading|please wait)\b.{0,30}?(\.\.\.|…)\s*$|^\s*loading\s*$/i;
        if (saysLoading.test(node.data) && isShown(parent)) return true;
        hasContent = true;
      }
      hasContent ||= root.querySelector("img, svg, canvas, video, iframe") !== null;
    }
    return !hasContent && document.scripts.length > 0;
  }

  await rest();
  if (followRefresh()) return { isLeaving: true };
  const scrolled = mayScroll && (await scrollThrough());
  if (scrolled) await rest();
  return {
    hasScrolled: scrolled === true,
    isHeldBack: window.prerenderReady === false,
    isUnfinished: window.prerenderReady !== true && looksUnfinished(),
    elements: document.getElementsByTagName("*").length,
    url: location.href,
  };
};
