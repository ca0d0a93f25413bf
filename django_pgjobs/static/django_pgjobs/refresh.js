// Keeps the overview up to date. The next request waits for the last, so a slow database gets no pile-up.
"use strict";
{
    const PAUSE = 5000;
    const PATIENCE = 30000;

    // Rows must not move under a pointer that is about to click, nor under text that is being copied.
    const isInUse = (live) =>
        live.querySelector("button:hover, :focus-visible") !== null || !document.getSelection().isCollapsed;

    async function refresh() {
        const live = document.getElementById("pgjobs-live");
        const stale = document.getElementById("pgjobs-stale");
        if (!document.hidden) {
            try {
                const response = await fetch(location.href, {
                    headers: {"X-Requested-With": "XMLHttpRequest"},
                    // A redirect means that the session has ended.
                    redirect: "error",
                    signal: AbortSignal.timeout(PATIENCE),
                });
                const markup = await response.text();
                stale.hidden = response.ok;
                if (response.ok && !isInUse(live)) {
                    live.innerHTML = markup;
                }
            } catch {
                stale.hidden = false;
            }
        }
        setTimeout(refresh, PAUSE);
    }

    setTimeout(refresh, PAUSE);
}
