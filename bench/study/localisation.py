"""The [localisation] section."""

from milbench.study.fields import Section


class Localisation(Section):
    """Where the patch labels or annotations are that attention is scored against."""
