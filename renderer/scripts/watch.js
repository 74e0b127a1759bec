// Runs before the page's own scripts, and keeps count of the work that the page still has ahead.
// Work that repeats for ever, as a clock's does, counts only at first.
({ shortTimerMs, forceShadyDom }) => {
  if (window !== top) return;
  if (forceShadyDom) {
    window.ShadyDOM = { force: true };
    window.ShadyCSS = { shimcssproperties: true };
  }
  const FRAME_MS = 16;
  const SERIES_GAP_MS = 160;
  // How often one node may change, with no element gained, before it counts as an animation.
  const RESTLESS_CHANGES = 8;
  const now = performance.now.bind(performance);
  const later = setTimeout.bind(window);
  const nextFrame = requestAnimationFrame.bind(window);
  const source = Function.prototype.toString;

  const pending = new Set();
  const spentBySite = new Map();
  const watch = {
    now,
    pending,
    // Of every timer, however long.
    dueTimes: new Map(),
    hasChannel: false,
    lastActivity: 0,
    shadowRoots: new Set(),
    observed: new Set(),
    listensToScroll: false,
    scrollers: new Map(),
    sleep: (ms) => new Promise((resolve) => later(resolve, ms)),
    frame: () => new Promise((resolve) => nextFrame(() => later(resolve))),
  };
  Object.defineProperty(window, Symbol.for("rota.watch"), { value: watch });

  const finish = (key) => {
    if (pending.delete(key)) watch.lastActivity = now();
  };

  // A callback that schedules itself is a clock, and gets one short timer's worth of waiting in a
  // row. Others may only look alike, as every `await sleep(600)` does, and get more.
  let runningSite = null;
  const siteOf = (callback, delay) => `${delay} ${source.call(callback).slice(0, 200)}`;
  function isWorthWaiting(site, delay) {
    if (delay > shortTimerMs) return false;
    const last = spentBySite.get(site);
    const since = last && now() - last.at < delay + SERIES_GAP_MS ? last.since : now();
    spentBySite.set(site, { since, at: now() });
    return now() - since + delay <= shortTimerMs * (site === runningSite ? 1 : 3) + FRAME_MS;
  }

  function wrap(holder, name, around) {
    if (holder?.[name]) holder[name] = new Proxy(holder[name], around);
  }

  function trackScheduler(start, cancel, { kind, delayOf, repeats }) {
    wrap(window, start, {
      apply(schedule, _self, [callback, ...rest]) {
        if (typeof callback !== "function") return schedule.call(window, callback, ...rest);
        const delay = delayOf(rest[0]);
        const site = siteOf(callback, delay);
        const id = schedule.call(
          window,
          function (...values) {
            runningSite = site;
            if (!repeats) watch.dueTimes.delete(kind + id);
            if (!(repeats && pending.has(kind + id) && isWorthWaiting(site, delay))) finish(kind + id);
            try {
              return callback.apply(this, values);
            } finally {
              runningSite = null;
            }
          },
          ...rest,
        );
        if (isWorthWaiting(site, delay)) pending.add(kind + id);
        watch.dueTimes.set(kind + id, now() + delay);
        return id;
      },
    });
    wrap(window, cancel, {
      apply(clear, _self, [id]) {
        pending.delete(kind + id);
        watch.dueTimes.delete(kind + id);
        return clear.call(window, id);
      },
    });
  }
  const given = (delay) => Math.max(Number(delay) || 0, 0);
  trackScheduler("setTimeout", "clearTimeout", { kind: "timer", delayOf: given });
  trackScheduler("setInterval", "clearInterval", { kind: "timer", delayOf: given, repeats: true });
  trackScheduler("requestAnimationFrame", "cancelAnimationFrame", { kind: "frame", delayOf: () => FRAME_MS });
  trackScheduler("requestIdleCallback", "cancelIdleCallback", { kind: "idle", delayOf: () => FRAME_MS });

  // A worker or a socket gets the time of one short timer to send its first message.
  for (const name of ["Worker", "WebSocket", "EventSource"]) {
    wrap(window, name, {
      construct(made, values, newTarget) {
        const channel = Reflect.construct(made, values, newTarget);
        pending.add(channel);
        watch.hasChannel = true;
        for (const event of ["message", "error", "close"]) {
          channel.addEventListener(event, () => finish(channel), { once: true });
        }
        later(() => pending.delete(channel), shortTimerMs);
        return channel;
      },
    });
  }

  const changesByNode = new WeakMap();
  const elementsIn = (nodes) => [...nodes].filter((node) => node.nodeType === 1).length;
  const mutations = new MutationObserver((records) => {
    const gains = new Map();
    for (const { target, addedNodes, removedNodes } of records) {
      gains.set(target, (gains.get(target) ?? 0) + elementsIn(addedNodes) - elementsIn(removedNodes));
    }
    for (const [node, gain] of gains) {
      const changes = gain > 0 ? 0 : (changesByNode.get(node) ?? 0) + 1;
      changesByNode.set(node, changes);
      if (changes <= RESTLESS_CHANGES) watch.lastActivity = now();
    }
  });
  const everything = { attributes: true, characterData: true, childList: true, subtree: true };
  mutations.observe(document, everything);
  wrap(Element.prototype, "attachShadow", {
    apply(attach, host, values) {
      const root = attach.apply(host, values);
      mutations.observe(root, everything);
      watch.shadowRoots.add(root);
      return root;
    },
  });

  wrap(IntersectionObserver.prototype, "observe", {
    apply(observe, observer, values) {
      observe.apply(observer, values);
      watch.observed.add(values[0]);
    },
  });
  wrap(EventTarget.prototype, "addEventListener", {
    apply(listen, target, values) {
      const isPage = !target || target === window || target === document;
      if (values[0] === "scroll") {
        if (isPage) watch.listensToScroll = true;
        else if (target instanceof Element && !watch.scrollers.has(target)) watch.scrollers.set(target, 0);
      }
      return listen.apply(target, values);
    },
  });
};
