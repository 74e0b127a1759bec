"""Tells Rota that a page changed, with nothing but the Temporal SDK."""

import argparse
import asyncio
import hashlib

from temporalio.client import Client


def rotation_id(url: str) -> str:
    if len(url) > 200:
        url = f"{url[:160]}#{hashlib.sha256(url.encode()).hexdigest()[:32]}"
    return f"rotation:{url}"


async def send_change(url: str, address: str, task_queue: str) -> None:
    client = await Client.connect(address)
    # Signal-with-start also reaches a URL whose rotation is not running, or is spelled otherwise.
    await client.start_workflow(
        "Rotation",
        {"url": url},
        id=rotation_id(url),
        task_queue=task_queue,
        start_signal="change",
        start_signal_args=[{"source": "price feed"}],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--address", default="127.0.0.1:7233")
    parser.add_argument("--task-queue", default="rota")
    asyncio.run(send_change(**vars(parser.parse_args())))
