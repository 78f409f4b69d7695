"""The [slurm] section."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from milbench.study.fields import Section, listed

_Line = Annotated[str, Field(pattern=r"^[^\r\n]+$")]
_Flag = Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")]


class Slurm(Section):
    """What each job asks for."""

    jobs: Annotated[int, Field(ge=1, le=1000)] = 4
    """The most jobs in the array of one feature set."""
    minutes: Annotated[int, Field(ge=3)] = 240
    gpus: Annotated[int, Field(ge=0)] = 1
    cpus: Annotated[int, Field(ge=1)] = 4
    memory_gb: Annotated[float, Field(gt=0)] | None = None
    partition: _Line | None = None
    account: _Line | None = None
    qos: _Line | None = None
    constraint: _Line | None = None
    setup: Annotated[list[str], BeforeValidator(listed)] = []
    """Shell lines that run first, such as `module load cuda`."""
    options: dict[_Flag, _Line | int | bool] = {}
    """Any other options of sbatch."""
