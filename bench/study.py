"""The study file."""

import re
import tomllib
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pandas as pd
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

_PART_WORDS = r"train(ing)?|val(id(ation)?)?|test(ing)?"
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


def _path_or(value: Any, kind: type, info: ValidationInfo) -> Any:
    """From Python, a table can be a DataFrame, and features a mapping from slide ids to arrays."""
    if isinstance(value, str | PathLike):
        return _located(Path(value), info)
    if not isinstance(value, kind) or info.context:
        raise ValueError(f"expected a path in quotes, not a {type(value).__name__}")
    return value


Name = Annotated[str, Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Location = Annotated[Path, Field(strict=False), AfterValidator(_located)]
OneOrMore = Annotated[list[_Item], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]
TableSource = Annotated[Any, AfterValidator(lambda value, info: _path_or(value, pd.DataFrame, info))]
Sources = Annotated[
    list[Annotated[Any, AfterValidator(lambda value, info: _path_or(value, Mapping, info))]],
    Field(min_length=1),
    BeforeValidator(_listed),
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, validate_assignment=True)


class _Rows(_Section):
    labels: TableSource
    slides: TableSource | None = None
    slide: Name | None = None
    patient: Name | None = None
    keep: dict[str, OneOrMore[Text]] = {}
    drop: dict[str, OneOrMore[Text]] = {}
    exclude: Annotated[list[Text], BeforeValidator(_listed)] = []


class Data(_Rows):
    targets: OneOrMore[Name]
    positive: Text | None = None
    map: dict[str, Text] = {}
    separator: Name | None = None
    empty: Literal["negative", "unknown"] | None = None
    exclude_unusable: bool = False
    bags: Literal["slide", "patient"] = "slide"


class External(_Rows):
    """A cohort that every run is tested on, and none is trained or selected on."""

    name: Name
    targets: OneOrMore[Name] | None = None
    map: dict[str, Text] = {}


class Features(_Section):
    """One cell of the magnification × backbone grid. Several sources make a meta-embedding."""

    path: Sources
    backbone: Name = "unspecified"
    magnification: Annotated[Name, BeforeValidator(lambda m: f"{m:g}x" if type(m) in (int, float) else m)] = (
        "unspecified"
    )
    embed_width: Annotated[int, Field(ge=1, le=65_536)] = 1024
    external: dict[str, Sources] = {}
    """Where an external cohort's features are, if not under `path`."""


class Splitting(_Section):
    column: Name | None = None
    files: OneOrMore[Location] | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    group: Name | None = None
    repair: bool = False
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = [kind for kind in ("column", "files", "folds") if getattr(self, kind) is not None]
        kinds += ["repeats"] * (self.repeats > 1 and self.folds is None)
        if len(kinds) > 1:
            raise ValueError(f"{' and '.join(kinds)} exclude each other. Keep one")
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
    balanced: bool | None = None
    max_patches: Annotated[int, Field(ge=1)] | None = None
    train_fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None


class Study(_Section):
    """What to train, on which data. It has the sections of the study file, which dicts can stand for."""

    data: Data
    features: Annotated[list[Features], Field(min_length=1), BeforeValidator(_listed)]
    grid: Grid
    external: Annotated[list[External], BeforeValidator(_listed)] = []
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

    @model_validator(mode="after")
    def _named_cohorts(self) -> Self:
        names = [cohort.name for cohort in self.external]
        if len(set(names)) < len(names) or any(re.fullmatch(_PART_WORDS, name.strip(), re.I) for name in names):
            raise ValueError("each [[external]] cohort needs a name of its own, other than train, val or test")
        if unknown := sorted({name for block in self.features for name in block.external} - set(names)):
            raise ValueError(f"[[features]] names the external cohort {unknown[0]!r}. Add its [[external]] block")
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
    "external": External,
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
