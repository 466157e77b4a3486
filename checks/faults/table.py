"""The campaign's result as Markdown, and whether it meets the targets."""

from collections import defaultdict

#: The share of generated faults that must be caught. Every written one must, unless it is tolerated.
TARGET = 0.98
#: The share of conjunction faults, which is judged only on so many that they are about a whole set.
CONJUNCTION_TARGET, FEWEST_CONJUNCTIONS = 0.9, 300


#: The share of miscompilations, which is judged only on a whole sample.
COMPILER_TARGET, FEWEST_MISCOMPILATIONS = 0.65, 24


def _row(name, results, columns=("failed", "samples")):
    counts = [sum(bool(result[key]) for result in results) for key in columns]
    shares = " | ".join(f"{count:,} ({count / len(results):.1%})" for count in counts)
    return f"| {name} | {len(results):,} | {shares} |"


def _of(results, group):
    return {name: result for name, result in sorted(results.items()) if result["group"] == group}


def lines(results):
    for group in ("written", "generated"):
        kinds = defaultdict(list)
        for result in _of(results, group).values():
            kinds[result["kind"]].append(result)
        if kinds:
            yield f"| {group.capitalize()} faults | Planted | Caught | Caught by OpInfo's samples |"
            yield "|---|--:|--:|--:|"
            yield from (_row(f"`{kind}`", found) for kind, found in kinds.items())
            yield _row("**All**", list(_of(results, group).values()))
            yield ""
    if conjunctions := _of(results, "conjunction"):
        yield "| Generated from models' calls | Planted | Caught |"
        yield "|---|--:|--:|"
        yield _row("`conjunction`", list(conjunctions.values()), ["failed"])
        yield ""
    if miscompilations := _of(results, "compiler"):
        yield from ("| Miscompilations | Planted | Caught |", "|---|--:|--:|")
        for kind in sorted({x["kind"] for x in miscompilations.values()}):
            yield _row(f"`{kind}`", [x for x in miscompilations.values() if x["kind"] == kind], ["failed"])
        yield ""
        yield from (f"Survivor: {name}" for name, result in miscompilations.items() if not result["failed"])
    if legal := _of(results, "legal"):
        alarms = sum(bool(result["failed"]) for result in legal.values())
        yield f"Legal deviations: {len(legal)}, with {alarms} false alarms."
    for name, result in _of(results, "written").items():
        if result.get("tolerated") and not result["failed"]:
            yield f"Survivor: {name}, since {result['tolerated']}"
    for name, result in _of(results, "generated").items():
        if not result["failed"]:
            yield f"Survivor: {name}, seen through {result['witness']['op']}"
    for name, result in conjunctions.items():
        if not result["failed"]:
            yield f"Survivor: {name}\n  {result['witness']['description']}"


def problems(results):
    for name, result in sorted(results.items()):
        if not result["witness"]:
            yield f"{name}: its witness shows no change"
        if result["group"] == "written" and not (result["failed"] or result.get("tolerated")):
            yield f"{name}: it survives"
        if result["group"] == "legal" and result["failed"]:
            yield f"{name}: false alarm in {result['failed']}"
        if not result.get("undeclared", True):
            yield f"{name}: it passes without being declared"
    generated = _of(results, "generated").values()
    if sum(bool(result["failed"]) for result in generated) < TARGET * len(generated):
        yield f"fewer than {TARGET:.0%} of the generated faults are caught"
    caught = [bool(result["failed"]) for result in _of(results, "conjunction").values()]
    if len(caught) >= FEWEST_CONJUNCTIONS and sum(caught) < CONJUNCTION_TARGET * len(caught):
        yield f"fewer than {CONJUNCTION_TARGET:.0%} of the conjunction faults are caught"
    caught = [bool(result["failed"]) for result in _of(results, "compiler").values()]
    if len(caught) >= FEWEST_MISCOMPILATIONS and sum(caught) < COMPILER_TARGET * len(caught):
        yield f"fewer than {COMPILER_TARGET:.0%} of the miscompilations are caught"
    if not results:
        yield "no fault is selected"
