"""`torchstone upstream`: runs PyTorch's own test files under a profile."""

from argparse import Namespace
from functools import partial

import msgspec

from torchstone.cli.options import options_of
from torchstone.cli.recording import Recording, Records, contract_of, narrow_to_last_failures
from torchstone.core import ids
from torchstone.core.errors import Exit, NoMatchError
from torchstone.core.results import UPSTREAM
from torchstone.core.vocabulary import Hardware
from torchstone.profile import reader
from torchstone.profile.waivers import Waivers
from torchstone.runner.external.upstream_directory import TestDirectory, require_support


def main(given: Namespace) -> Exit:
    narrow_to_last_failures(given)
    given.hardware = hardware = tuple(given.hardware) or (Hardware.ACCELERATOR,)
    directory = TestDirectory(given.tests)
    files = directory.files(given.files, hardware)
    options = options_of(given)
    from torchstone.device.environment import host_facts
    from torchstone.runner.external.messages import ForeignSetup, Listed
    from torchstone.runner.external.running import foreign_records

    profile, facts = reader.load(options.profile, options.backend), host_facts()
    facts["upstream_version"] = directory.version
    if not given.other_version:
        directory.require_version(facts["torch"])
    try:
        require_support(profile, hardware, facts["torch"])
        directory.require_names(profile)
    except NoMatchError as error:
        raise reader.located(options.profile, error) from None
    waivers = Waivers(profile, facts)
    contract = contract_of(options.backend, options.imports, options.selection, profile, waivers.strict)
    contract = msgspec.structs.replace(contract, upstream=directory.digest(files))
    patterns = ids.Patterns(pattern for text in given.cases for pattern in ids.parse(text))
    index, count = given.shard or (1, 1)

    def may_have_match(prefix: str) -> bool:
        starts = [pattern.case.partition("*")[0] for pattern in patterns]
        return not starts or any(x.startswith(prefix) or prefix.startswith(x) for x in starts)

    with Recording(given, contract, facts, []) as recording:

        def wanted(test: Listed) -> bool:
            in_shard = ids.seed(test.id) % count == index - 1
            return (
                in_shard
                and test.id not in recording.records
                and bool(not patterns or patterns.about(test.id))
            )

        def opened(found: dict[str, str]) -> None:
            facts.update(found)
            waivers.move_to(facts)
            recording.begin()

        def records() -> Records:
            setup = partial(ForeignSetup, options.backend, options.imports, profile, lock=options.locks)
            for path in files:
                if may_have_match(whole := f"{UPSTREAM}/{path.relative_to(directory.path).as_posix()}"):
                    one = setup(suite=UPSTREAM, path=path, root=directory.path, hardware=hardware)
                    found = foreign_records(
                        one, options, waivers, wanted, opened, may_be_empty=not given.files
                    )
                    yield from (pair for pair in found if pair[0].id != whole or index == 1)

        rerun = ["--tests", str(given.tests)]
        rerun += ["--other-version"] if given.other_version else []
        rerun += ["--profile", given.profile] if given.profile else []
        rerun += [word for name in hardware for word in ("--hw-classification", name)]
        return recording.finish(records(), rerun)
