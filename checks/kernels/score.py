"""Runs `torchstone check` on a sample of kernels: `python checks/kernels/score.py SAMPLE [NAME]...`.

In Triton's interpreter, each correct kernel must pass and 95% of the broken versions must fail.
A name may have a `*`.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from triton_sample import broken_versions, write_broken

HERE = Path(__file__).parent
LEAST_CAUGHT = 0.95
#: By directory and kernel, what it computes, and the rest of the domain that its docstring states.
SAMPLES = {
    "triton_sample": {
        "softmax:softmax": ("softmax", "empty"),
        "layer_norm:layer_norm": ("layer_norm", "finite empty max_size=16384"),
        "matmul:matmul": ("mm", "empty"),
        "attention:attention": ("scaled_dot_product_attention", "finite ranks=4 max_size=128 no_backward"),
        "swiglu:swiglu": (("reference", "example"), "finite empty"),
        "rotary:rotary": (("reference", "example"), "finite empty max_size=512 constants=cos,sin"),
        "liger:rms_norm": ("rms_norm", "finite max_size=16384"),
        "liger:softmax": ("softmax", "finite max_size=16384"),
        "liger:rope": (("rope_reference", "rope_example"), "finite constants=cos,sin"),
    },
    "triton_sample_2": {
        "rms_norm:rms_norm": ("rms_norm", "finite empty max_size=16384"),
        "cross_entropy:cross_entropy": ("cross_entropy", "finite ranks=2"),
        "linear:linear": ("linear", "finite empty"),
        "cumsum:cumsum": ("cumsum", "empty"),
        "attention:attention": (
            "scaled_dot_product_attention",
            "finite ranks=4 max_size=128 same_width no_backward",
        ),
        "add_layer_norm:add_layer_norm": (("reference", "example"), "finite max_size=16384"),
    },
    "triton_sample_3": {
        "log_softmax:log_softmax": ("log_softmax", "empty huge_offsets"),
        "group_norm:group_norm": ("group_norm", "finite"),
        "bmm:bmm": ("bmm", "finite empty"),
        "mean:mean": ("mean", "empty"),
        "attention:attention": ("scaled_dot_product_attention", "finite ranks=4 max_size=128 same_width"),
        "rotary:rotary": (("reference", "example"), "finite max_size=512 constants=cos,sin broadcasts"),
    },
}


def check(sample, kernel, module, directory):
    """The exit status and summary.json for `kernel` as `module` has it, up to its first failure."""
    truth, domain = SAMPLES[sample][kernel]
    if isinstance(truth, str):
        judge = ["--like", truth]
    else:
        judge = ["--reference", f"{module}:{truth[0]}", "--example", f"{module}:{truth[1]}"]
    out = directory / "out"
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "torchstone", "check", f"{module}:{kernel.partition(':')[2]}", *judge]
    command += ["--domain", f"dtypes=float32,float16 {domain}", "-x", "-n", "1", "--no-shrink", "--out", out]
    paths = [str(Path(x).resolve()) for x in os.environ.get("PYTHONPATH", "").split(os.pathsep) if x]
    env = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"{module}: exit status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.returncode, json.loads((out / "summary.json").read_text(encoding="utf-8"))


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fails(name, sample, kernel, module, directory):
    start = cpu_seconds()
    status, summary = check(sample, kernel, module, directory)
    found = [f"{x['fault']}: {x['example']}: {x['symptom']}" for x in summary["causes"]]
    told = found[0] if found else f"{summary['kernel']['calls']} calls"
    print(name, "fails" if status else "passes", f"{cpu_seconds() - start:.0f} s", told, sep="\t", flush=True)
    return bool(status)


def main(sample, *patterns):
    def chosen(name):
        return not patterns or any(fnmatch(name, pattern) for pattern in patterns)

    alarms, caught = [], []
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        for kernel in filter(chosen, SAMPLES[sample]):
            module = kernel.partition(":")[0]
            shutil.copy(HERE / sample / f"{module}.py", directory)
            alarms.append(fails(kernel, sample, kernel, module, directory))
        for name, entry in broken_versions(HERE / sample).items():
            if chosen(name):
                module = write_broken(name, directory, HERE / sample).stem
                caught.append(fails(name, sample, f"{entry['kernel']}:{entry['kernel']}", module, directory))
    print(f"{sum(alarms)} of {len(alarms)} correct kernels fail, and {sum(caught)} of {len(caught)} broken")
    return any(alarms) or not (alarms or caught) or sum(caught) < LEAST_CAUGHT * len(caught)


if __name__ == "__main__":
    if not set(sys.argv[1:2]) & SAMPLES.keys():
        sys.exit(f"{__doc__}The samples are {', '.join(SAMPLES)}.")
    sys.exit(main(*sys.argv[1:]))
