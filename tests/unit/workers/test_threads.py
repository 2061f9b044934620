import asyncio
from functools import partial

from workers.threads import SharedThreads


def test_work_that_has_begun_does_not_queue_behind_all_new_work():
    async def order_of_work():
        threads, order = SharedThreads(1, "test"), []

        async def start(number):
            await threads.wait_for_room()
            await threads.run(partial(order.append, ("claim", number)))
            await threads.run(partial(order.append, ("flush", number)))

        await asyncio.gather(*map(start, range(30)))
        return order

    order = asyncio.run(order_of_work())
    assert len(order) == 60
    assert order.index(("flush", 0)) < order.index(("claim", 10))
