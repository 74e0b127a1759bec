// Runs before the page's own scripts, and bounds what reaches Chromium's console. Chromium would
// keep every argument alive, and send a description of each down the pipe that all pages share.
({ maxDistinct, maxRepeats, maxChars }) => {
  const report = reportError.bind(window);
  const isTop = window === top;

  function allowance(repeats) {
    const counts = new Map();
    return (text) => {
      const count = counts.get(text) ?? 0;
      if (!isTop || count >= repeats || (!count && counts.size >= maxDistinct)) return false;
      counts.set(text, count + 1);
      return true;
    };
  }

  function textOf(value) {
    try {
      if (typeof value?.message === "string") {
        return value.name ? `${value.name}: ${value.message}` : value.message;
      }
      return typeof value === "object" && value ? "[object]" : `${value}`;
    } catch {
      return "[object]";
    }
  }

  function formatted(values) {
    const [first = "", ...rest] = values.slice(0, 10).map((value) => textOf(value).slice(0, maxChars));
    const filled = first.replace(/%[sdifoOc]/g, (mark) => {
      const text = rest.shift() ?? mark;
      return mark === "%c" ? "" : text;
    });
    return [filled, ...rest].join(" ").slice(0, maxChars);
  }

  const mayLog = allowance(1);
  const logError = (log, _self, values) => {
    const text = formatted(values);
    if (mayLog(text)) log(text);
  };
  const silent = { apply() {} };
  for (const [name, method] of Object.entries(console)) {
    if (typeof method !== "function" || name === "context" || name === "createTask") continue;
    console[name] = new Proxy(method, name === "error" ? { apply: logError } : silent);
  }

  // Repeats are let through, since all of another origin's exceptions look alike from here.
  const mayThrow = allowance(maxRepeats);
  function limit(event, text) {
    const start = text.slice(0, maxChars);
    if (!mayThrow(start)) {
      event.preventDefault();
    } else if (text.length > maxChars) {
      event.preventDefault();
      report(start);
    }
  }
  addEventListener("error", (event) => event.isTrusted && limit(event, event.message ?? ""));
  addEventListener("unhandledrejection", (event) => event.isTrusted && limit(event, textOf(event.reason)));
};
