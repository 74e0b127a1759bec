import pytest

# The stock line comes after longer than a short timer, so only a rule can know to wait for it.
PRODUCT = """<body><h1>Kettle</h1><p class=price>$49</p><x-tile hydrated></x-tile>
<ul><li><a>one</a><li><a>two</a></ul>
<script type="application/ld+json">{"@graph": [{"aggregateRating": {"reviewCount": 0}}]}</script>
<script>
document.querySelector("x-tile").attachShadow({ mode: "open" }).innerHTML = "<b class=inside>x</b>";
fetch("/api/stock");
setTimeout(() => document.body.insertAdjacentHTML("beforeend", "<i class=stock>In stock</i>"), 400);
</script>"""
STOCK = {"name": "stock", "selector": ".stock", "non_empty_text": True}
NEVER = {"name": "never", "selector": ".never", "min_count": 2}


@pytest.fixture
def render_product(render_page, site):
    return lambda **settings: render_page(
        site.serve("/p/1", PRODUCT), short_timer="100ms", **settings
    )


async def test_a_contract_stops_when_every_kind_of_clause_holds(render_product):
    contract = {
        "name": "product",
        "path_pattern": "^/p/",
        "timeout": "15s",
        "unmet_grace": "15s",
        "require": [
            STOCK,
            {"name": "price", "selector": ".price", "text_matches": r"^\$\d+"},
            {"name": "shadow", "any_of": [".never", ".inside"]},
            {"name": "calm", "absent": ".spinner"},
            {"name": "woken", "selector": "x-tile", "shed": "pending"},
            {"name": "links", "every": "li", "contains": "a"},
            {"name": "api", "responded": "/api/stock$"},
            {**NEVER, "only_if": {"json_ld_number": "aggregateRating.reviewCount"}},
            {**NEVER, "only_if": {"present": "li", "at_least": 3}},
        ],
        "observe": [{"name": "items", "selector": "li"}],
    }
    got = await render_product(contracts=[{"name": "other", "devices": ["mobile"]}, contract])
    readiness = got.variant.readiness
    assert (readiness.contract, readiness.exit, readiness.satisfied) == ("product", "stopped", True)
    assert readiness.learned == {"items": 2}
    assert "In stock</i>" in got.html


@pytest.mark.parametrize(
    ("options", "exit_"),
    [
        ({"unmet_grace": "100ms", "timeout": "15s"}, "valve"),
        ({"unmet_grace": "15s", "timeout": "100ms"}, "deadline"),
        ({"mode": "report"}, "observed"),
    ],
)
async def test_an_unmet_contract_is_reported_and_the_html_still_posted(
    render_product, options, exit_
):
    broken = [
        NEVER,
        {"name": "invalid", "absent": "p:::"},
        {"name": "asleep", "selector": "x-tile", "shed": "hydrated"},
        {"name": "words", "selector": "h1", "text_matches": "Teapot"},
    ]
    got = await render_product(contracts=[{"name": "product", "require": broken, **options}])
    readiness = got.variant.readiness
    assert (readiness.exit, readiness.satisfied) == (exit_, False)
    assert readiness.unmet == ["never", "invalid", "asleep", "words"]
    assert readiness.shortfalls[0].to_wire() == {"name": "never", "expected": 2, "got": 0}
    assert "Kettle" in got.html
    assert [problem.message for problem in got.variant.problems] == [
        f"product requires {name}" for name in readiness.unmet
    ]


async def test_wait_for_comes_from_the_last_override_that_matches(render_product):
    overrides = [
        {"wait_for": []},
        {"path_pattern": "^/p/", "wait_for": [{"selector": ".stock"}]},
        {"devices": ["mobile"], "wait_for": []},
    ]
    assert "In stock</i>" in (await render_product(overrides=overrides)).html
