"""Scheduling calls on slots, against a stand-in that keeps prompts as llama.cpp does. A prompt is its own messages."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from redraft.models import slots as scheduling
from redraft.models.slots import PromptCache, Slots, shared_length

EXAMPLES, OTHER_EXAMPLES, SCHEMA = tuple(range(100)), tuple(range(100, 200)), tuple(range(200, 500))


class Server:
    def __init__(self, folder, slots=8):
        self.folder, self.held, self.files, self.read = folder, {}, {}, []
        self.slots = Slots(slots)
        self.cache = PromptCache(self)

    def call(self, prompt, head):
        with self.slots.take(prompt) as slot:
            self.cache.prepare(slot, prompt, prompt, head)
            self.chat({"messages": prompt, "id_slot": slot.id})

    def chat(self, body):
        prompt, slot = body["messages"], body["id_slot"]
        threading.Event().wait(0.002)  # So that calls overlap.
        self.read.append(len(prompt) - shared_length(self.held.get(slot, ()), prompt))
        self.held[slot] = prompt
        return {"timings": {}}

    def slot_action(self, action, slot, file=""):
        if action == "save":
            self.files[file] = self.held[slot]
            (self.folder / file).touch()
            return {"n_saved": len(self.held[slot]), "n_written": len(self.held[slot])}
        self.held[slot] = self.files[file] if file and (self.folder / file).exists() else ()
        return {"id_slot": slot} if self.held[slot] else None


@pytest.mark.parametrize("seed", range(5))
def test_examples_and_a_long_shared_input_are_each_read_once_in_any_order(tmp_path, seed):
    server = Server(tmp_path)
    starts = [EXAMPLES, OTHER_EXAMPLES, EXAMPLES + SCHEMA] * 10
    random.Random(seed).shuffle(starts)
    prompts = [start + (1000 + n,) * 20 for n, start in enumerate(starts)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda prompt: server.call(prompt, head=100), prompts))
    assert sum(server.read) == 100 + 100 + 300 + 30 * 20


def test_a_call_takes_the_slot_that_holds_its_prefix_and_else_the_first():
    slots = Slots(3)
    with slots.take(SCHEMA) as first, slots.take(EXAMPLES) as second:
        assert (first.id, second.id) == (0, 1)
    with slots.take((*EXAMPLES, 7)) as known, slots.take(OTHER_EXAMPLES) as new:
        assert (known.id, new.id) == (1, 0)


def test_the_least_recently_used_state_is_dropped_and_a_lost_one_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduling, "SAVED_BYTES", 450)
    (folder := tmp_path / "states").mkdir()
    server = Server(folder, slots=1)
    for prompt in (EXAMPLES, OTHER_EXAMPLES, EXAMPLES, SCHEMA):
        server.call(prompt, head=len(prompt))
    assert {server.files[file.name] for file in folder.iterdir()} == {EXAMPLES, SCHEMA}
    for file in folder.iterdir():
        file.unlink()
    server.read.clear()
    for prompt in (EXAMPLES, OTHER_EXAMPLES) * 3:
        server.call(prompt, head=len(prompt))
    assert sum(server.read) == 300


def test_a_failed_reading_frees_its_slot_and_those_who_wait_for_it(tmp_path, monkeypatch):
    server = Server(tmp_path, slots=1)
    with monkeypatch.context() as patch:
        patch.setattr(server, "chat", lambda body: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            server.call(EXAMPLES, head=100)
    server.call(EXAMPLES, head=100)
    assert sum(server.read) == 100
