"""`torchstone report`: the summary and the other reports of stored results, or of a run that was killed."""

from argparse import Namespace

from torchstone.core.errors import Exit, UsageError
from torchstone.reports import loading
from torchstone.reports.causes import causes
from torchstone.reports.details import DETAILS
from torchstone.reports.directory import write_pages
from torchstone.reports.summary import summarize


def main(given: Namespace) -> Exit:
    results = loading.load(given.results)
    found = causes(results)
    options = ["--profile", given.profile] if given.profile else []
    if given.out:
        try:
            given.out.mkdir(parents=True, exist_ok=True)
            write_pages(results, found, given.results, given.out, options)
        except OSError as error:
            raise UsageError(f"cannot write to {given.out}: {error.strerror}") from None
    has_pages = given.results.is_dir() and (given.results / DETAILS).exists()
    pages = given.out or (given.results if has_pages else None)
    print(summarize(results, found, options, location=given.results, pages=pages), end="")
    return results.verdict.status
