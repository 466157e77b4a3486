"""Operators and programs through a compiler: what is caught, who is blamed, and what the user gets."""

import tomllib

import pytest

#: A compiler that changes the ATen graph with `rewrite(graph)`, and counts its compilations.
COMPILER = """
from torch._dynamo.backends.common import aot_autograd
from functorch.compile import make_boxed_func
aten = torch.ops.aten

def nodes(graph, target):
    return graph.find_nodes(op="call_function", target=target)

def lower(module, examples):
    print(file=open("compilations", "a"))
    rewrite(module.graph)
    module.recompile()
    return make_boxed_func(module.forward)

def mine(module, examples):
    return aot_autograd(fw_compiler=lower)(module, examples)

def of_exported(program):
    module = program.run_decompositions({}).module()
    rewrite(module.graph)
    module.recompile()
    return module

def rewrite(graph):
"""
DYNAMO = 'device = "cpu"\ncompiler = "planted:mine"\ncompiler_only = true\n'
EXPORT = 'device = "cpu"\nexport_compiler = "planted:of_exported"\ncompiler_only = true\n'
RIGHT = COMPILER + "    pass"
COS_IS_SIN = COMPILER + "    for x in nodes(graph, aten.cos.default): x.target = aten.sin.default"
NO_COS = (
    COMPILER
    + "    if nodes(graph, aten.cos.default): raise NotImplementedError('no lowering for aten.cos.default')"
)
#: With this, references and controls come from a process without the backend.
PATCH = "\ntorch.nn.functional.softsign = lambda x: x / (1 + x.abs())"
SMOKE = "run -n 1 --level smoke --op cos --op sin --op tan --op exp"
COS = "compile/cos/float32/call"
frontends = pytest.mark.parametrize("profile", [DYNAMO, EXPORT], ids=["torch.compile", "export"])


def outcomes(run):
    return {key.split("/")[1]: case["outcome"] for key, case in run.cases.items()}


def scripts_tell(torchstone, run, case):
    """The script fails with the planted compiler, and passes with a right one."""
    path = str(run.out / run.cases[case]["explanation"]["script"])
    failing = torchstone.script(path)
    planted = torchstone.directory / "planted.py"
    planted.write_text(planted.read_text() + "\ndef rewrite(graph): pass\n")
    return bool(failing) and torchstone.script(path) == 0


@pytest.fixture(autouse=True)
def _in_its_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@frontends
def test_a_wrong_lowering_fails_its_operator_alone_and_gets_a_script(torchstone, profile):
    run = torchstone(SMOKE, backend=COS_IS_SIN, profile=profile)
    assert outcomes(run) == {"cos": "failed", "exp": "passed", "sin": "passed", "tan": "passed"}
    assert "compiled cos is wrong" in (run.out / "summary.json").read_text()
    assert scripts_tell(torchstone, run, COS)


def test_right_operators_are_compiled_as_one_graph_and_what_runs_eagerly_is_listed(torchstone, tmp_path):
    run = torchstone(SMOKE, backend=RIGHT, profile=DYNAMO)
    assert (run.status, (tmp_path / "compilations").read_text()) == (0, "\n")
    assert run.cases[COS]["fallbacks"] == ["aten::cos"]
    assert "Handed back to eager: aten::cos" in run.stdout
    assert "only the compiler is judged" in run.stdout


def test_handing_back_can_be_forbidden(torchstone):
    run = torchstone(f"{SMOKE} --no-shrink", backend=RIGHT, profile=DYNAMO + 'cpu_fallback = "forbid"')
    assert run.failures(COS) == [("typical/4d", "cpu-fallback")]


def test_a_crash_in_a_pack_costs_one_case(torchstone):
    backend = COMPILER + "    if nodes(graph, aten.cos.default): os.abort()"
    run = torchstone(SMOKE, backend=backend, profile=DYNAMO)
    assert outcomes(run) == {"cos": "crashed", "exp": "passed", "sin": "passed", "tan": "passed"}
    assert scripts_tell(torchstone, run, COS)


def test_a_fault_that_needs_another_call_in_the_graph_is_reported_as_such(torchstone):
    backend = COS_IS_SIN + " if nodes(graph, aten.tan.default) else x.target"
    run = torchstone(SMOKE, backend=backend, profile=DYNAMO)
    (failure,) = run.cases[COS]["failures"]
    assert failure["subcase"] == "in-a-pack/typical/4d"
    assert failure["message"].startswith("only in one graph with result = torch.tan(x0): ")
    waivers = torchstone("baseline torchstone-logs").stdout
    waivers += '[[waivers]]\nids = ["compile/*:in-a-pack/*"]\nsymptoms = ["raised"]\nreason = "Not seen."'
    assert scripts_tell(torchstone, run, COS)
    assert torchstone(SMOKE, backend=backend, profile=DYNAMO + waivers).status == 0


def test_the_elementwise_functions_of_models_are_among_the_cases_that_have_no_operator(torchstone):
    run = torchstone("run -n 1 --case compile/own/*/shared-operand", backend=COS_IS_SIN, profile=DYNAMO)
    assert run.status == 1


def test_a_program_shrinks_to_the_pair_that_is_fused_wrongly(torchstone):
    backend = COMPILER + (
        "    for x in nodes(graph, aten.floor.default):\n"
        "        if getattr(x.args[0], 'target', None) is aten.add.Tensor: x.target = aten.ceil.default"
    )
    case = "compile/floor/float32/programs"
    run = torchstone(f"run -n 1 --level full --case {case}:*add+floor*", backend=backend, profile=DYNAMO)
    assert run.cases[case]["explanation"]["kernel"] == "add then floor"
    assert scripts_tell(torchstone, run, case)


#: By the symptom: the overload, what it is lowered to, and the subcases that show it.
FAULTS = [
    ("strides", "neg", "lambda y: y.neg().contiguous()", "neg/float32/calls:typical/*"),
    ("aliasing", "clone", "lambda y, **_: y", "clone/float32/call"),
    ("value", "tanh_backward", "aten.mul.Tensor", "tanh/float32/backward-calls:typical/*"),
    ("value", "sgn", "lambda y: 1 - 2.0 * (y < 0)", "abs/float32/backward-calls:ties/*"),
    ("not-raised", "gather", "lambda y, d, i: y.gather(d, i.clamp(0, 1))", "gather/float32/invalid-indices"),
    (
        "property",
        "rand_like",
        "lambda y, **_: torch.rand(y.shape, generator=torch.Generator())",
        "rand_like/float32/call",
    ),
]


@pytest.mark.parametrize(("symptom", "overload", "lowered", "pattern"), FAULTS, ids=[x[1] for x in FAULTS])
def test_other_kinds_of_fault(torchstone, symptom, overload, lowered, pattern):
    backend = f"{COMPILER}    for x in nodes(graph, aten.{overload}.default): x.target = {lowered}"
    case = f"compile/{pattern.partition(':')[0]}"
    run = torchstone(f"run -n 1 --level full --case compile/{pattern}", backend=backend, profile=DYNAMO)
    assert symptom in {found for _, found in run.failures(case)}
    assert scripts_tell(torchstone, run, case)


def test_sizes_that_are_baked_in_show_with_dynamic_shapes(torchstone):
    backend = COMPILER + (
        "    for x in nodes(graph, aten.flip.default):\n"
        "        x.target = lambda y, dims, kept=[]: (kept.append(y.shape), y.flip(dims).expand(kept[0]))[1]"
    )
    case = "compile/flip/float32/calls"
    run = torchstone(
        f"run -n 1 --level full --case {case}:combinations/*layout0*@dynamic", backend=backend, profile=DYNAMO
    )
    assert "only after a call with other sizes" in run.cases[case]["explanation"]["conditions"]


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("resize_", "PyTorch cannot trace it"),
        ("nn.functional.multilabel_margin_loss", "tracing gets it wrong"),
    ],
)
@pytest.mark.parametrize("patch", ["", PATCH], ids=["stock", "patched"])
def test_what_pytorch_gets_wrong_by_itself_is_not_the_compilers_fault(torchstone, op, reason, patch):
    run = torchstone(f"run -n 1 --case compile/{op}/float32/call", backend=RIGHT + patch, profile=DYNAMO)
    (case,) = run.cases.values()
    assert (run.status, case["outcome"], reason in case["reason"]) == (3, "unverified", True)


def test_programs_and_gradients_reach_the_control_of_a_backend_that_patches_pytorch(torchstone):
    cases = (
        "--case compile/cos/float32/programs:{0,1,2,3}+* --case compile/cos/float32/backward-calls:typical/*"
    )
    run = torchstone(f"run -n 1 --level full --no-shrink {cases}", backend=COS_IS_SIN + PATCH, profile=DYNAMO)
    logs = "".join(path.read_text() for path in run.out.glob("logs/*"))
    assert ([x["outcome"] for x in run.cases.values()], "No reference" in logs) == (["failed"] * 2, False)


@pytest.mark.parametrize(
    "breakage",
    ["torch._dynamo.config.recompile_limit = 0", "torch.compiler.set_stance('force_eager')"],
)
def test_a_function_that_was_not_compiled_fails(torchstone, breakage):
    run = torchstone(f"{SMOKE} --no-shrink", backend=f"{RIGHT}\n{breakage}", profile=DYNAMO)
    assert set(outcomes(run).values()) == {"failed"}


def test_explore_draws_programs_that_can_be_run_again_by_name(torchstone):
    case = "compile/cos/float32/programs"
    run = torchstone(
        f"run -n 1 --case {case} --explore 1s --seed 5 --no-shrink", backend=COS_IS_SIN, profile=DYNAMO
    )
    name, symptom = run.failures(case)[0]
    again = torchstone(
        f"run -n 1 --level full --case {case}:{name} --no-shrink", backend=COS_IS_SIN, profile=DYNAMO
    )
    assert ("+data=5+" in name, again.failures(case)[0]) == (True, (name, symptom))


def test_todo_names_what_is_not_lowered_and_a_baseline_waives_what_is_wrong(torchstone, tmp_path):
    torchstone(SMOKE, backend=NO_COS, profile=DYNAMO)
    assert "1. aten::cos: unlocks 1" in torchstone("todo torchstone-logs").stdout
    torchstone(SMOKE, backend=COS_IS_SIN, profile=DYNAMO)
    waivers = torchstone("baseline torchstone-logs").stdout
    assert outcomes(torchstone(SMOKE, backend=COS_IS_SIN, profile=DYNAMO + waivers))["cos"] == "waived"


@pytest.mark.parametrize("updates", [False, pytest.param(True, marks=pytest.mark.release)])
def test_init_leaves_out_what_a_compiler_lacks_and_update_adds_it(torchstone, tmp_path, updates):
    ops = "--op cos --op sin"
    run = torchstone(f"init new.toml --export-compiler planted:of_exported {ops}", backend=NO_COS)
    profile = tomllib.loads((tmp_path / "new.toml").read_text())
    assert (run.status, profile["operators"], profile["compiler_only"]) == (0, ["sin"], True)
    assert torchstone("run -n 1 --level smoke --profile new.toml").status == 0
    if updates:
        torchstone(f"init --update new.toml {ops}", backend=RIGHT)
        assert sorted(tomllib.loads((tmp_path / "new.toml").read_text())["operators"]) == ["cos", "sin"]


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ('compiler = "a"\nexport_compiler = "b:c"', "either a compiler or an export_compiler"),
        ('export_compiler = "b"', "module:function"),
        ('device = "cpu"\ncompiler_only = true', "compiler_only needs"),
        ('device = "sim"\ncompiler = "sim"\ncompiler_only = true', "compiler_only needs"),
    ],
)
def test_a_profile_that_names_its_compiler_badly_is_refused(torchstone, profile, words):
    run = torchstone("run --backend cpu", profile=profile)
    assert (run.status, words in run.stderr) == (2, True)


def test_the_simulated_compiler_keeps_the_results_of_two_equal_calls_apart(torchstone):
    run = torchstone("run -n 1 --backend sim --level full --case compile/_foreach_cosh/float16/programs:1+*")
    assert run.status == 0
