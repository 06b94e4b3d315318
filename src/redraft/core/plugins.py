"""Methods, repairs and checks from other packages, which name them in their entry points."""

from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

from redraft.core.errors import InputError

Part = TypeVar("Part")


class Registry(Mapping[str, Part], Generic[Part]):
    """Our own parts by name, then those in an entry point `group`. A plugin is imported only when it is used."""

    def __init__(self, group: str, own: Mapping[str, Part]) -> None:
        self.group, self.own = group, dict(own)

    def __getitem__(self, name: str) -> Part:
        if name in self.own:
            return self.own[name]
        entry = self._plugins()[name]
        try:
            part: Part = entry.load()
        except Exception as error:
            raise InputError(f"the plugin {name!r} ({entry.value}) could not be imported: {error!r}") from error
        return part

    def __contains__(self, name: object) -> bool:
        return name in self.own or name in self._plugins()

    def __iter__(self) -> Iterator[str]:
        return iter(self.own | self._plugins())

    def __len__(self) -> int:
        return len(self.own | self._plugins())

    def _plugins(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in entry_points(group=self.group)}
