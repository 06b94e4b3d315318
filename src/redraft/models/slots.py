"""Which llama.cpp slot a call runs in, and how much of its prompt that slot is spared from reading.

llama.cpp reuses a prompt's prefix only in the slot that read it. On a CPU, reading a step's examples or a row's long
input costs more than writing the reply. So a slot that reads much saves its state, and other slots load that.
"""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from redraft.models.llama_server import Json, LlamaServer, Tokens

# Loading a state takes about as long as reading this many tokens.
WORTH_LOADING = 8
# An input this long is saved too: other rows may start with it, as with a database's schema.
LONG_INPUT = 128
SAVED_BYTES = 4 * 2**30


def shared_length(first: Tokens, second: Tokens) -> int:
    """The length of the prefix that two prompts have in common."""
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


@dataclass
class Slot:
    """`holds` is the prompt that the slot last read or loaded."""

    id: int
    holds: Tokens = ()


class Slots:
    """Hands out slots in order of arrival."""

    def __init__(self, count: int) -> None:
        self._idle = [Slot(number) for number in range(count)]
        self._first_in_line = threading.Lock()
        self._freed = threading.Condition()

    @contextmanager
    def take(self, prompt: Tokens) -> Iterator[Slot]:
        """The idle slot that holds the most of the prompt; of equals the first, as only neighbours share a batch."""
        with self._first_in_line, self._freed:
            self._freed.wait_for(lambda: self._idle)
            slot = max(self._idle, key=lambda slot: (shared_length(slot.holds, prompt) // WORTH_LOADING, -slot.id))
            self._idle.remove(slot)
        holds: Tokens = ()
        try:
            yield slot
            holds = prompt
        finally:
            with self._freed:
                slot.holds = holds
                self._idle.append(slot)
                self._freed.notify()


@dataclass
class _Saved:
    prompt: Tokens
    file: str
    size: int


class PromptCache:
    """Saved states of slots, found by the longest shared prefix. The least recently used are dropped."""

    def __init__(self, server: LlamaServer) -> None:
        self._server = server
        self._saved: list[_Saved] = []
        self._being_read: list[Tokens] = []
        self._changed = threading.Condition()

    def prepare(self, slot: Slot, messages: list[Json], prompt: Tokens, head: int) -> Json | None:
        """Put as much of the prompt into the slot as is known. `head` counts its instructions and examples.

        A prompt that others may share is also read and saved now. Then llama.cpp's timings of that are returned.
        """
        held = shared_length(slot.holds, prompt)

        def known() -> int:
            return max([held, *(shared_length(saved.prompt, prompt) for saved in self._saved)])

        def worth_waiting() -> bool:
            coming = max((shared_length(other, prompt) for other in self._being_read), default=0)
            return coming >= WORTH_LOADING and coming - known() >= WORTH_LOADING

        with self._changed:
            self._changed.wait_for(lambda: not worth_waiting())
            length = known()
            source = self._use(prompt) if length - held >= WORTH_LOADING else None
            if saves := (head - length >= WORTH_LOADING or len(prompt) - length >= LONG_INPUT):
                self._being_read.append(prompt)
        try:
            if source:
                self._load(slot, source)
            return self._read_and_save(slot, messages, prompt) if saves else None
        finally:
            if saves:
                with self._changed:
                    self._being_read.remove(prompt)
                    self._changed.notify_all()

    def _use(self, prompt: Tokens) -> _Saved:
        """The state that shares the most with the prompt; of equals the shortest, which loads fastest."""
        best = max(self._saved, key=lambda saved: (shared_length(saved.prompt, prompt), -saved.size))
        self._saved.remove(best)
        self._saved.append(best)
        return best

    def _load(self, slot: Slot, saved: _Saved) -> None:
        if not self._server.slot_action("restore", slot.id, saved.file):
            with self._changed:
                self._drop(saved)

    def _read_and_save(self, slot: Slot, messages: list[Json], prompt: Tokens) -> Json:
        timings: Json = self._server.chat({"messages": messages, "max_tokens": 1, "id_slot": slot.id})["timings"]
        file = uuid.uuid4().hex
        written = self._server.slot_action("save", slot.id, file)
        with self._changed:
            if written and written["n_saved"] >= len(prompt):
                self._saved.append(_Saved(prompt, file, written["n_written"]))
            else:
                (self._server.folder / file).unlink(missing_ok=True)
            while sum(saved.size for saved in self._saved) > SAVED_BYTES:
                self._drop(self._saved[0])
        return timings

    def _drop(self, saved: _Saved) -> None:
        self._saved = [other for other in self._saved if other is not saved]
        (self._server.folder / saved.file).unlink(missing_ok=True)
