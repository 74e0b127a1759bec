import asyncio
import inspect

LIMIT_S = 60
POLL_S = 0.02


async def until(check, limit_s=LIMIT_S):
    """Wait until `check` gives something true, and return that. The limit only ends a failure."""
    async with asyncio.timeout(limit_s):
        while True:
            found = check()
            if inspect.isawaitable(found):
                found = await found
            if found:
                return found
            await asyncio.sleep(POLL_S)
