// npm `prerender` with its memory cache and no other plugin, so that a hit does the least work.
const prerender = require("prerender");

const [chromeLocation, port, browserDebuggingPort] = process.argv.slice(2);
const server = prerender({
  chromeLocation,
  host: "127.0.0.1",
  port: Number(port),
  // Its default, 9222, may belong to another browser.
  browserDebuggingPort: Number(browserDebuggingPort),
  extraChromeFlags: [
    ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
  ],
});
server.use(require("prerender-memory-cache"));
server.start();
