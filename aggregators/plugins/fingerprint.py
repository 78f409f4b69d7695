"""A hash of a user's code, so that editing an aggregator retrains its runs and no others."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import xxhash


def of_file(file: Path, package: str = "") -> str:
    """The file and all that it imports, directly or not: from its own package, or without one, from its folder."""
    root = file.parents[package.count(".") + 1] if package else file.parent
    sources, waiting = dict[Path, bytes](), [file]
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path] = path.read_bytes()
            for parts in _imports(sources[path], path.relative_to(root).parts[:-1]):
                if not package or parts[0] == package.partition(".")[0]:
                    candidates = root.joinpath(*parts).with_suffix(".py"), root.joinpath(*parts, "__init__.py")
                    waiting += [each for each in candidates if each.is_file()]
    return xxhash.xxh3_128_hexdigest(b"\0".join(sorted(sources.values())))


def _imports(source: bytes, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (tuple(alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                module = (*base, *(node.module.split(".") if node.module else ()))
                yield from filter(None, [module, *((*module, alias.name) for alias in node.names)])


def of_class(kind: type) -> str:
    """For a script or a notebook, where the rest of the file has no bearing: the class and the globals that it uses."""
    namespace, seen = vars(sys.modules[kind.__module__]), set[int]()

    def describe(value: Any) -> Any:
        if isinstance(value, bool | int | float | str | bytes | None):
            return value
        if isinstance(value, tuple | list):
            return [describe(each) for each in value]
        if isinstance(value, CodeType):
            used = [namespace.get(name) for name in value.co_names]
            return describe([value.co_code, value.co_names, value.co_consts, used])
        if id(value) in seen or getattr(value, "__module__", None) != kind.__module__:
            return None
        seen.add(id(value))
        if isinstance(value, FunctionType):
            return describe([value.__code__, value.__defaults__])
        if isinstance(value, type):
            members = [
                getattr(each, "__func__", each) for name, each in vars(value).items() if name != "__firstlineno__"
            ]
            return describe([value.__bases__, members])
        return None

    return xxhash.xxh3_128_hexdigest(repr(describe(kind)).encode())
