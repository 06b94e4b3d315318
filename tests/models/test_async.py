"""Calls on an event loop, against a real HTTP server."""

import asyncio
import itertools
import threading

import greenback
import pytest
from support.engine import Scripted
from support.server import Fault

import redraft
from redraft import Budget
from redraft.core.threads import in_order, off_loop
from redraft.models import metered
from redraft.models.meter import metering


def echo(messages):
    return messages[-1]["content"].upper()


def connected(server, **options):
    return redraft.connect("scripted", api_base=server.url, **options)


def held(release):
    """A script that answers once `release` is set."""
    return lambda messages: release.wait(30) and echo(messages)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def test_many_calls_are_in_flight_with_no_thread_for_each(serve):
    together = threading.Barrier(70, timeout=30)  # More than any of the pools has threads.
    lm = connected(serve(lambda messages: together.wait() * "" + echo(messages)))

    async def main():
        return await asyncio.gather(*(lm.acall(f"text {n}") for n in range(70)))

    assert asyncio.run(main()) == [[f"TEXT {n}"] for n in range(70)]


def test_plain_code_in_a_portal_fans_out_on_the_loop_under_its_gate(serve):
    release = threading.Event()
    server = serve(held(release))
    lm, threads = connected(server), set()

    def ask(text):
        threads.add(threading.get_ident())
        return lm(text)[0]

    def job():
        with metering(threads=2) as meter:
            return list(in_order(ask, "abcd", 4)), meter.usage.calls

    async def main():
        task = asyncio.create_task(greenback.with_portal_run_sync(job))
        await until(lambda: len(server.requests) == 2)
        await asyncio.sleep(0.05)
        assert len(server.requests) == 2
        release.set()
        return await task

    assert asyncio.run(main()) == (list("ABCD"), 4)
    assert threads == {threading.get_ident()}


def test_cancelling_makes_no_further_call_and_frees_what_was_reserved(serve):
    release = threading.Event()
    server = serve(held(release))
    lm = connected(server)

    async def main():
        with metering(Budget(max_calls=3), threads=2) as meter:
            task = asyncio.create_task(greenback.with_portal_run_sync(lambda: list(in_order(lm, "abcdef", 6))))
            await until(lambda: len(server.requests) == 2)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (meter.paid.calls, len(asyncio.all_tasks())) == (2, 1)
            release.set()
            return await lm.acall("last")

    assert asyncio.run(main()) == ["LAST"]
    assert len(server.requests) == 3


@pytest.mark.parametrize(("cancelled", "sent"), [(0, 2), (1, 1)])
def test_cancelling_one_caller_of_a_shared_request_leaves_the_others_their_answer(serve, cancelled, sent):
    release = threading.Event()
    server = serve(held(release))
    lm = connected(server)

    async def main():
        with metering():
            tasks = [asyncio.create_task(lm.acall("same"))]
            await until(lambda: server.requests)
            tasks += [asyncio.create_task(lm.acall("same")) for _ in range(2)]
            await asyncio.sleep(0.02)
            tasks.pop(cancelled).cancel()
            await asyncio.sleep(0.02)
            release.set()
            return await asyncio.gather(*tasks)

    assert asyncio.run(main()) == [["SAME"]] * 2
    assert len(server.requests) == sent


def test_a_retry_waits_without_holding_the_loop(serve, monkeypatch):
    monkeypatch.setattr(metered, "FIRST_WAIT", 20)
    faults = itertools.chain([Fault(503)], itertools.repeat(None))
    server = serve(lambda messages: next(faults) or echo(messages))
    lm = connected(server)

    async def main():
        waiting = asyncio.create_task(lm.acall("first"))
        await until(lambda: server.requests)
        return await lm.acall("second"), waiting.done()

    assert asyncio.run(main()) == (["SECOND"], False)


def test_blocking_work_and_an_engine_that_only_blocks_go_to_threads():
    lm = redraft.connect(Scripted(lambda messages: str(threading.get_ident())).lm)

    async def main():
        return int((await lm.acall("a"))[0]), await greenback.with_portal_run_sync(off_loop, threading.get_ident)

    assert threading.get_ident() not in asyncio.run(main())
    assert off_loop(threading.get_ident) == threading.get_ident()


def test_the_first_failure_ends_a_map_on_the_loop():
    begun = []

    def work(number):
        begun.append(number)
        greenback.await_(asyncio.sleep(0.01 * (number == 0)))
        return 1 / (number - 1)

    async def main():
        await greenback.with_portal_run_sync(lambda: list(in_order(work, range(100), 2)))

    with pytest.raises(ZeroDivisionError):
        asyncio.run(main())
    assert begun == [0, 1]
