"""A hash of a user's code, so that editing an aggregator retrains its runs and no others."""

import ast
import dis
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash
from torch import Tensor


def own_files(file: Path, package: str = "") -> list[Path]:
    """The file and all that it imports, directly or not: from its own package, or without one, from its folder."""
    root = file.parents[package.count(".") + 1] if package else file.parent
    found, waiting = list[Path](), [file]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.append(path)
            for parts in _imports(path.read_bytes(), path.relative_to(root).parts[:-1]):
                if not package or parts[0] == package.partition(".")[0]:
                    candidates = root.joinpath(*parts).with_suffix(".py"), root.joinpath(*parts, "__init__.py")
                    waiting += [each for each in candidates if each.is_file()]
    return found


def of_file(file: Path, package: str = "") -> str:
    return xxhash.xxh3_128_hexdigest(b"\0".join(sorted(path.read_bytes() for path in own_files(file, package))))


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
    """For a script or a notebook: the class, and the globals that it uses, as they are now."""
    return xxhash.xxh3_128_hexdigest(repr(_Describer(kind.__module__)(kind)).encode())


class _Describer:
    """Turns a value into plain data that is equal in every process."""

    def __init__(self, home: str) -> None:
        self._home, self._seen = home, dict[int, object]()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, bool | int | float | str | bytes | Path | np.generic | None):
            return value
        if isinstance(value, Tensor | np.ndarray):
            array = value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value
            return array.shape, xxhash.xxh3_64_hexdigest(array.tobytes())
        if isinstance(value, tuple):
            return [self(each) for each in value]
        if id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        if isinstance(value, set | frozenset):
            return sorted(repr(self(each)) for each in value)
        if isinstance(value, list | Mapping):
            return self(tuple(value.items() if isinstance(value, Mapping) else value))
        if isinstance(value, CodeType):
            return self((value.co_code, value.co_names, value.co_consts))
        if isinstance(value, ModuleType):
            return _imported(value)
        if isinstance(value, FunctionType | type):
            return self._defined(value)
        if wrapped := getattr(value, "__func__", None) or getattr(value, "fget", None):
            return self(wrapped)
        return getattr(value, "__name__", None), self((type(value), getattr(value, "__dict__", None)))

    def _defined(self, value: Any) -> Any:
        if value.__module__ != self._home:
            return value.__qualname__, _imported(sys.modules.get(value.__module__))
        if isinstance(value, type):
            members = [each for name, each in vars(value).items() if name[:2] != "__" or isinstance(each, FunctionType)]
            return self((value.__bases__, members))
        used = [value.__globals__.get(name) for name in _global_names(value.__code__)]
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return self((value.__code__, value.__defaults__, value.__kwdefaults__, used, captured))


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _global_names(inner)


def _imported(module: ModuleType | None) -> str | None:
    """A library's name, or the hash of a module of the user's own."""
    if module is None:
        return None
    file = Path(getattr(module, "__file__", None) or "")
    installed = {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    if installed or module.__name__.partition(".")[0] == "milbench" or file.suffix != ".py" or not file.is_file():
        return module.__name__
    return of_file(file, module.__package__ or "")
