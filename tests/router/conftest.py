import pytest
import trio

from tests.support.in_process import World


@pytest.fixture
async def world(tmp_path, nursery, monkeypatch):
    async def run_here(function, *arguments, **options):
        await trio.lowlevel.checkpoint()
        return function(*arguments)

    # The mock clock would jump ahead while a real thread works.
    monkeypatch.setattr(trio.to_thread, "run_sync", run_here)
    return World(tmp_path, nursery)
