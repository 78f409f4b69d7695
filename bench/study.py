"""The study file."""

import tomllib
from collections import Counter
from collections.abc import Hashable, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from milbench.errors import InputError

_Item = TypeVar("_Item", bound=Hashable)


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _distinct(items: Sequence[_Item]) -> Sequence[_Item]:
    if repeated := [item for item, count in Counter(items).items() if count > 1]:
        raise ValueError(f"{str(repeated[0])!r} is listed twice. Remove one")
    return items


def _located(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    return folder / path.expanduser()


Name = Annotated[str, Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Location = Annotated[Path, Field(strict=False), AfterValidator(_located)]
OneOrMore = Annotated[list[_Item], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, validate_assignment=True)


class Data(_Section):
    labels: Location
    targets: OneOrMore[Name]
    slide: Name = "slide_id"
    patient: Name | None = None
    positive: Annotated[str, BeforeValidator(str)] | None = None


class Features(_Section):
    """One cell of the magnification × backbone grid. Several paths make a meta-embedding."""

    path: OneOrMore[Location]
    backbone: Name = "unspecified"
    magnification: Annotated[Name, BeforeValidator(lambda m: f"{m:g}x" if type(m) in (int, float) else m)] = (
        "unspecified"
    )
    embed_width: Annotated[int, Field(ge=1, le=65_536)] = 1024


class Splitting(_Section):
    column: Name | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.column is not None and self.folds is not None:
            raise ValueError("column and folds exclude each other. Remove one")
        return self


class Grid(_Section):
    aggregators: OneOrMore[Name]
    seeds: OneOrMore[Seed] = [0, 1, 2]


class Training(_Section):
    epochs: Annotated[int, Field(ge=1)] = 200
    patience: Annotated[int, Field(ge=1)] = 20
    warmup_epochs: Annotated[float, Field(ge=0)] = 1.0
    lr: Annotated[float, Field(gt=0)] = 2e-4
    weight_decay: Annotated[float, Field(ge=0)] = 1e-5
    accumulate: Annotated[int, Field(ge=1)] = 1
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    standardize: bool = False
    per_label: bool = False
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None


class Study(_Section):
    """What to train, on which data. It has the sections of the study file, which dicts can stand for."""

    data: Data
    features: Annotated[list[Features], Field(min_length=1), BeforeValidator(_listed)]
    grid: Grid
    split: Splitting = Splitting()
    train: Training = Training()
    aggregators: dict[str, dict[str, Any]] = {}
    _origin: str = PrivateAttr("The study")

    @model_validator(mode="after")
    def _distinct_settings(self) -> Self:
        settings = Counter(f"{block.backbone} at {block.magnification}" for block in self.features)
        if max(settings.values()) > 1:
            raise ValueError(
                f"two [[features]] blocks are {settings.most_common(1)[0][0]}. Give each its own backbone or "
                "magnification"
            )
        return self

    @property
    def origin(self) -> str:
        """The file that it came from, for messages."""
        return self._origin

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML study file. Its paths are relative to the file."""
        try:
            content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            study = cls.model_validate(content, context={"folder": Path(path).parent})
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{path} is not valid TOML: {error}. Text needs straight quotes, and paths forward slashes."
            ) from None
        except ValidationError as error:
            raise InputError("\n".join(f"{path}: {problem}" for problem in describe(error))) from None
        study._origin = str(path)
        return study


_SECTIONS: dict[str, type[BaseModel]] = {
    "": Study,
    "data": Data,
    "features": Features,
    "split": Splitting,
    "grid": Grid,
    "train": Training,
}


def describe(error: ValidationError) -> list[str]:
    """One sentence per problem, in the study file's own terms."""
    problems = []
    for problem in error.errors():
        *sections, key = [part for part in problem["loc"] if isinstance(part, str)] or [""]
        where = f" under [{sections[0]}]" if sections else ""
        if problem["type"] == "extra_forbidden":
            problems.append(f"Unknown key {key!r}{where}. {_hint(key, sections[0] if sections else '')}")
        elif problem["type"] == "missing":
            problems.append(f"{key if sections else f'The [{key}] section'} is missing{where}. Add it.")
        elif problem["type"] == "value_error":
            problems.append(f"{key}{where}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": "))
        else:
            problems.append(f"{key} = {problem['input']!r}{where} is invalid. {problem['msg']}.")
    return problems


def _hint(key: str, section: str) -> str:
    known = list(_SECTIONS[section].model_fields)
    if close := get_close_matches(key.lower(), known, n=1):
        return f"Did you mean {close[0]!r}?"
    if homes := [name for name, model in _SECTIONS.items() if name and key in model.model_fields]:
        return f"It belongs under [{homes[0]}]."
    return f"Choose from: {', '.join(known)}."
