"""Keeps libraries from loading what they import and may never use."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any


class _Postponed(ModuleType):
    """importlib's LazyLoader would not do: an `import` statement is enough to make it load."""

    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def postponed(*names: str) -> contextlib.AbstractContextManager[None]:
    """Whoever imports one of these in the block gets a stand-in, which loads it when first used."""
    return _substituted({name: _Postponed(name) for name in names})


def hidden(*names: str) -> contextlib.AbstractContextManager[None]:
    """In the block, these seem not to be installed."""
    return _substituted(dict.fromkeys(names))


@contextlib.contextmanager
def _substituted(substitutes: Mapping[str, Any]) -> Iterator[None]:
    for name, substitute in substitutes.items():
        sys.modules.setdefault(name, substitute)
    try:
        yield
    finally:
        for name, substitute in substitutes.items():
            if sys.modules.get(name) is substitute:
                sys.modules.pop(name, None)
