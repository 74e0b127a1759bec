// Whether the page has been still for `quietMs`, and has nothing that could wake it in `leftMs`.
({ quietMs, leftMs }) => {
  const watch = window[Symbol.for("rota.watch")];
  const now = watch.now();
  const hasTimer = [...watch.dueTimes.values()].some((due) => due < now + leftMs);
  return now - watch.lastActivity >= quietMs && !hasTimer && !watch.hasChannel && window.length === 0;
};
