"""`torchstone merge`: joins the shards of one run."""

from argparse import Namespace

from torchstone.cli.recording import publish
from torchstone.core.errors import Exit, UsageError
from torchstone.reports import loading
from torchstone.reports.directory import LOG, SCRIPT, OutputDirectory, attachment
from torchstone.reports.merging import merge


def main(given: Namespace) -> Exit:
    # A path that is given twice is a repeated shard, so it needs two names.
    paths = {
        f"{path}{' (again)' * given.shards[:n].count(path)}": path for n, path in enumerate(given.shards)
    }
    if given.out.resolve() in (loading.directory_of(path).resolve() for path in given.shards):
        raise UsageError(f"--out {given.out} holds one of the shards; choose another directory")
    results, origins = merge({name: loading.load(path) for name, path in paths.items()})
    with OutputDirectory(given.out) as directory:
        for record in (x for x in (*results.controls, *results.cases) if x.log or x.explanation):
            source = loading.directory_of(paths[origins[record.id]])
            for kind, name in ((LOG, record.log), (SCRIPT, record.script)):
                if text := attachment(source, name, kind):
                    directory.attach(record, kind, text)
        return publish(results, directory, ["--profile", given.profile] if given.profile else [])
