import json

import pytest

from rota.domain.fleet.wire import Product
from rota.domain.structured_data import breadcrumbs, first_product, nodes_in, structured_offers

OFFER = {"price": 20.0, "priceCurrency": "EUR", "availability": "https://schema.org/InStock"}
KETTLE = {"@type": "Product", "name": "Kettle", "sku": "K1", "offers": OFFER}


def nodes(*blocks):
    return nodes_in(map(json.dumps, blocks))


def trail(items):
    return nodes({"@type": "BreadcrumbList", "itemListElement": items})


@pytest.mark.parametrize(
    "block",
    [
        KETTLE,
        [None, [KETTLE]],
        {"@graph": [KETTLE]},
        {"@type": "ItemPage", "mainEntity": KETTLE},
        {"@type": "ProductGroup", "hasVariant": [KETTLE]},
        KETTLE | {"@type": ["Thing", "https://schema.org/Product"]},
        KETTLE | {"offers": {"@type": "AggregateOffer", "offers": [OFFER]}},
    ],
)
def test_where_offers_are_found(block):
    found = nodes_in(["{broken", "[" * 100_000, json.dumps(block)])
    assert structured_offers(found) == ["20", "EUR", "InStock"]
    assert first_product(found).offers == [("K1", "20", "EUR", "InStock")]


def test_all_offers_are_sorted_and_the_first_product_keeps_page_order():
    first = {"@type": "Product", "offers": [{"price": "9.50"}, {"price": 3.5}]}
    found = nodes(first, KETTLE)
    assert structured_offers(found)[::3] == ["20", "3.5", "9.50"]
    assert [offer[1] for offer in first_product(found).offers] == ["9.50", "3.5"]


@pytest.mark.parametrize(
    ("fields", "product"),
    [
        ({"brand": {"name": "Acme"}, "image": [{"url": "/a"}]}, Product(brand="Acme", image="/a")),
        ({"aggregateRating": {"ratingValue": "4.5", "reviewCount": 7}}, Product(rating=(4.5, 7))),
        ({"name": True, "image": [], "aggregateRating": {"ratingValue": "NaN"}}, Product()),
        ({"name": "a\ud800\0"}, Product(name="a\ufffd\ufffd")),
        ({"name": "n" * 2049, "brand": "b" * 2048}, Product(brand="b" * 2048)),
        ({"offers": {"sku": "s" * 65, "price": 1}}, Product(offers=[(None, "1", None, None)])),
        ({"offers": [OFFER] * 201}, Product()),
    ],
)
def test_product_facts(fields, product):
    assert first_product(nodes({"@type": "Product"} | fields)) == product


@pytest.mark.parametrize(("count", "fields"), [(0, 0), (200, 600), (201, 0)])
def test_the_limit_on_offers(count, fields):
    assert len(structured_offers(nodes(KETTLE | {"offers": [OFFER] * count})) or []) == fields


@pytest.mark.parametrize(
    ("items", "names"),
    [
        ([{"position": "10", "name": "B"}, {"position": 2, "item": {"name": "A"}}], ["A", "B"]),
        ([{"name": "A"}] * 31, None),
        ([{"name": "A"}, {"name": "b" * 2049}], None),
        ("Home", None),
    ],
)
def test_breadcrumbs(items, names):
    assert breadcrumbs(trail(items)) == names
