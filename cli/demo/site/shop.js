// The whole shop is drawn here, so a crawler that runs no JavaScript sees an empty page.

const SHOP_NAME = "Kettle & Co";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function catalogue(products) {
  document.title = SHOP_NAME;
  const rows = products.map((product) =>
    element(
      "li",
      {},
      element("a", { href: `/p/${product.id}` }, product.name),
      element("span", { className: "price" }, `$${product.price}`),
    ),
  );
  return [element("h1", {}, SHOP_NAME), element("ul", {}, ...rows)];
}

function productPage(product) {
  document.title = `${product.name} | ${SHOP_NAME}`;
  const facts = {
    "@context": "https://schema.org",
    "@type": "Product",
    name: product.name,
    offers: {
      "@type": "Offer",
      price: product.price,
      priceCurrency: "USD",
      availability: "https://schema.org/InStock",
    },
  };
  return [
    element("h1", {}, product.name),
    element("p", { className: "price" }, `$${product.price}`),
    element("p", {}, product.description),
    element("a", { href: "/" }, "All products"),
    element("script", { type: "application/ld+json" }, JSON.stringify(facts)),
  ];
}

const productId = location.pathname.match(/^\/p\/(\d+)$/)?.[1];
const answer = await fetch(productId ? `/api/products/${productId}` : "/api/products");
const draw = productId ? productPage : catalogue;
document.querySelector("#app").append(...draw(await answer.json()));
