// Express middleware that sends crawlers to Rota, in compat mode.
const prerender = require("prerender-node");

module.exports = function rota({ url, token }) {
  // Without a URL, prerender-node would send the token to prerender.io.
  if (!url || !token) throw new Error("rota needs a url and a token");
  prerender.set("prerenderServiceUrl", url).set("prerenderToken", token);

  return (request, response, next) =>
    prerender(request, response, (error) => {
      // Passing the error on would answer 500 while Rota is down. The site's own page is better.
      if (error) console.error(`Rota did not answer: ${error.message}`);
      next();
    });
};
