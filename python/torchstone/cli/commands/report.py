"""`torchstone report`: the summary and the other reports of stored results, or of a run that was killed."""

from argparse import Namespace

from torchstone.core.errors import Exit, UsageError
from torchstone.reports import loading
from torchstone.reports.causes import causes
from torchstone.reports.directory import write_pages
from torchstone.reports.summary import summarize


def main(given: Namespace) -> Exit:
    results = loading.load(given.results)
    found = causes(results)
    if given.out:
        try:
            given.out.mkdir(parents=True, exist_ok=True)
            write_pages(results, found, loading.directory_of(given.results), given.out)
        except OSError as error:
            raise UsageError(f"cannot write to {given.out}: {error.strerror}") from None
    print(summarize(results, found, ["--profile", given.profile] if given.profile else []), end="")
    return results.verdict.status
