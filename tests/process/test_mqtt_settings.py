import pytest

from rota.domain.errors import BadInputError
from rota.domain.settings.deployment import Broker
from rota.process.config import load_settings


def load(url, origin="https://q1.example"):
    return load_settings(environment={"ROTA_MQTT__URL": url, "ROTA_SERVER__PUBLIC_ORIGIN": origin})


@pytest.mark.parametrize(
    ("url", "broker"),
    [
        ("mqtt://b", Broker("b", 1883, False, None, None, None)),
        ("MQTTS://u:p%40%2F@[::1]/", Broker("::1", 8883, True, None, "u", "p@/")),
        ("ws://u@b:9001", Broker("b", 9001, False, "/", "u", None)),
        ("wss://b/mqtt?x=1", Broker("b", 443, True, "/mqtt?x=1", None, None)),
    ],
)
def test_a_url_names_a_broker(url, broker):
    assert Broker.at(url) == broker


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("https://u:hunter2@b", "must start with mqtt://"),
        ("mqtt://u:hunter2@", "must look like"),
        ("mqtt://u:hunter2@b:99999", "must look like"),
        ("mqtt://u:hunter2@b..example", "must look like"),
        ("mqtt://u:hunter2/x@b", "percent-encoded"),
        ("ws://u:12/hunter2@b", "percent-encoded"),
        ("mqtt://:hunter2@b", "no user"),
        ("mqtt://u:hunter2@b/topic", "path only with ws://"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, fix):
    with pytest.raises(BadInputError, match=rf"ROTA_MQTT__URL: mqtt\.url: .*{fix}") as raised:
        load(url)
    assert "hunter2" not in str(raised.value)


def test_mqtt_needs_an_origin_that_a_stock_worker_can_reach():
    with pytest.raises(BadInputError, match=r"mqtt\.url needs server\.public_origin"):
        load("mqtt://b", origin="")
    assert "over https" in load("mqtt://b", "http://q1.example").warnings()[0]
    assert load("mqtt://b", "http://localhost:9926").warnings() == []


def test_the_url_is_a_secret_and_an_empty_one_is_off():
    assert "hunter2" not in load("mqtt://u:hunter2@b").model_dump_json()
    assert load("", origin="").mqtt.url is None
