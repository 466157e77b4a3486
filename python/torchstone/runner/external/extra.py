"""A profile's own test directories. They run apart from the contract, and can only add to it."""

from collections.abc import Collection, Generator
from pathlib import Path

from torchstone.core.errors import NoMatchError
from torchstone.core.results import EXTRA, Record
from torchstone.profile import reader
from torchstone.runner.execution import Execution, Options


def directories(options: Options, execution: Execution) -> list[Path]:
    """Those that the selection takes in. Of several shards, the first has them all."""
    base = Path(options.profile or ".").parent
    for name in execution.profile.test_directories:
        if not (base / name).is_dir():
            error = NoMatchError(f"the test directory {base / name} does not exist", name)
            raise reader.located(options.profile, error)
    chosen = options.selection
    narrowed = chosen.ops or chosen.dtypes or chosen.hardware or (chosen.shard and chosen.shard[0] > 1)
    unnamed = chosen.cases and not any(text.startswith(f"{EXTRA}/") for text in chosen.cases)
    if narrowed or unnamed or (chosen.suites and EXTRA not in chosen.suites):
        return []
    return [(base / name).resolve() for name in execution.profile.test_directories]


def extra_records(
    paths: list[Path], options: Options, execution: Execution, done: Collection[str]
) -> Generator[tuple[Record, str], None, None]:
    from torchstone.runner.external.messages import ForeignSetup, Listed
    from torchstone.runner.external.running import foreign_records
    from torchstone.runner.plan import case_patterns

    patterns = case_patterns(options.selection)

    def wanted(test: Listed) -> bool:
        return test.id not in done and (not patterns or bool(patterns.about(test.id)))

    for path in paths:
        if options.deadline.has_passed:
            return
        backend = options.backend, options.imports, execution.profile
        setup = ForeignSetup(*backend, lock=options.locks, suite=EXTRA, path=path, root=path.parent)
        yield from foreign_records(setup, options, execution.waivers, wanted, execution.opened)
