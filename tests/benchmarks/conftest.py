import pytest

_LINES = []


@pytest.fixture
def figures(benchmark):
    """Figures beside a benchmark's time. They go into its JSON file, and are printed at the end."""
    yield benchmark.extra_info
    shown = (
        f"{key} {value:,.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in benchmark.extra_info.items()
    )
    _LINES.append(f"{benchmark.name}: {', '.join(shown)}")


def pytest_terminal_summary(terminalreporter):
    for line in _LINES:
        terminalreporter.write_line(line)
