// Moves open shadow roots into their hosts. Attributes stand in for the boundary, so that a root's
// CSS still applies to that root alone.
({ inert, root, copies, hosts, copyOf, newStyle }, _options, css) => {
  const SCOPE = "data-rota-scope";
  const HOST = "data-rota-host";
  const SLOTTED = "data-rota-slotted";
  const STYLES_SLOTS = /(?<![\w.#:[-])slot(?![\w-])|[^\s,>+~]::slotted/;

  const scopeCompound = (compound, scope, isSubject) => {
    const [base, ...pseudos] = css.pseudosIn(compound);
    // Each selector gains the weight of one attribute, so their order of precedence stays.
    const own = isSubject ? `[${SCOPE}="${scope.id}"]` : `:where([${SCOPE}="${scope.id}"])`;
    // The page's rules beat :host and ::slotted, so those marks weigh nothing.
    const host = isSubject ? `:where([${HOST}="${scope.id}"])` : `[${HOST}="${scope.id}"]`;
    const isHost = pseudos.some((pseudo) => /^:(is\(:|where\(:)?host(?![\w])/.test(pseudo));
    let text = isHost || base.includes("&") ? base : base + own;
    for (const pseudo of pseudos) {
      const [, name, argument] = pseudo.match(/^([^(]*)(?:\((.*)\)$)?/s);
      if (name === ":host-context") {
        text += `${host}:is(${argument}, ${argument} *)`;
      } else if (name === "::slotted") {
        const slot = scope.keepsSlots ? `${text} ` : "";
        text = `${slot}:where([${SLOTTED}~="${scope.id}"]):is(${argument})`;
      } else if (name === "::part") {
        text += ` ${argument.split(" ").map((part) => `[part~="${part}"]`).join("")}`;
      } else {
        text += pseudo.replace(/:host(\(|(?![\w-]))/g, (_, open) => host + (open && ":is("));
      }
    }
    return text;
  };

  const scopeSelector = (selector, scope) =>
    css
      .compoundsIn(selector)
      .map((part, index, parts) =>
        css.isCombinator(part) ? part : scopeCompound(part, scope, index === parts.length - 1),
      )
      .join("");

  const scopeRules = (rules, scope) => {
    for (const rule of rules) {
      if (rule instanceof CSSStyleRule) {
        const selectors = css.selectorsIn(rule.selectorText);
        rule.selectorText = selectors.map((selector) => scopeSelector(selector, scope)).join(", ");
      }
      if (rule.cssRules) scopeRules(rule.cssRules, scope);
    }
  };

  const readSheet = (sheet) => {
    if (sheet.disabled) return "";
    let text = Array.from(sheet.cssRules)
      .map((rule) => (rule instanceof CSSImportRule ? readImport(rule) : rule.cssText))
      .join("\n");
    if (sheet.href) {
      const rebase = (whole, url) => {
        const absolute = URL.parse(url, sheet.href);
        return absolute ? `url("${absolute.href}")` : whole;
      };
      text = text.replace(/url\("(?!#|data:)([^"\\]+)"\)/g, rebase);
    }
    return sheet.media.length ? `@media ${sheet.media.mediaText} {${text}}` : text;
  };
  const readImport = (rule) => (rule.styleSheet && sheetText(rule.styleSheet)) ?? "";
  const sheetTexts = new Map();
  const sheetText = (sheet) => {
    if (!sheetTexts.has(sheet)) {
      try {
        sheetTexts.set(sheet, readSheet(sheet));
      } catch {
        sheetTexts.set(sheet, null); // Another origin's sheet cannot be read; its link stays.
      }
    }
    return sheetTexts.get(sheet);
  };

  // Roots with equal CSS share one scope, so a list of 500 cards has one style element.
  const scopes = new Map();
  const scopeOf = (shadow) => {
    const sheets = [...shadow.styleSheets, ...shadow.adoptedStyleSheets];
    const text = sheets.map(sheetText).filter(Boolean).join("\n");
    if (text && !scopes.has(text)) {
      const scope = { id: scopes.size + 1, keepsSlots: STYLES_SLOTS.test(text) };
      const sheet = css.parse(text);
      scopeRules(sheet.cssRules, scope);
      scopes.set(text, { ...scope, style: newStyle(css.textOf(sheet.cssRules)) });
    }
    return scopes.get(text);
  };

  // First copy every root. `hosts` grows meanwhile, so inner hosts come after outer ones.
  const flattened = [];
  for (const live of hosts) {
    const host = copies.get(live);
    const twins = Array.from(host.childNodes);
    Array.from(live.childNodes).forEach((child, index) => copies.set(child, twins[index]));
    const content = inert.createDocumentFragment();
    for (const child of live.shadowRoot.childNodes) content.appendChild(copyOf(child));
    const scope = scopeOf(live.shadowRoot);
    if (scope) {
      host.setAttribute(HOST, scope.id);
      for (const element of content.querySelectorAll("*")) element.setAttribute(SCOPE, scope.id);
    }
    flattened.push({ shadow: live.shadowRoot, host, content, scope });
  }

  const fill = (live, scope) => {
    const slot = copies.get(live);
    const assigned = live.assignedNodes();
    if (assigned.length) slot.replaceChildren();
    for (const node of assigned) slot.appendChild(copies.get(node));
    if (!scope || !assigned.length) return;
    for (const element of live.assignedElements({ flatten: true })) {
      const twin = copies.get(element);
      twin.setAttribute(SLOTTED, `${twin.getAttribute(SLOTTED) ?? ""} ${scope.id}`.trim());
    }
  };

  const spentSlots = [];
  for (const { shadow, host, content, scope } of flattened.reverse()) {
    for (const live of shadow.querySelectorAll("slot")) {
      if (!(live instanceof HTMLSlotElement)) continue;
      fill(live, scope);
      const isPlain = live.getAttributeNames().every((name) => name === "name" || name === "slot");
      if (isPlain && !scope?.keepsSlots) spentSlots.push(copies.get(live));
    }
    for (const sheet of shadow.styleSheets) {
      if (sheetText(sheet) !== null) copies.get(sheet.ownerNode).remove();
    }
    // Children that no slot took were never shown.
    host.replaceChildren(content);
  }
  // Last, because a slot can itself be assigned to a slot.
  for (const slot of spentSlots) slot.replaceWith(...slot.childNodes);

  // Before the page's own CSS, which wins ties.
  const head = inert.head ?? root;
  const firstSheet = head.querySelector(":scope > style, :scope > link[rel~=stylesheet]");
  for (const { style } of scopes.values()) head.insertBefore(style, firstSheet);
};
