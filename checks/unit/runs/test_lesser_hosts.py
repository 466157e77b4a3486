"""What a host or a profile leaves no room for has a reason, and is no error."""

SIM = "run --backend sim --import torchstone.sim -n 1"


def test_one_device_and_no_operator_leave_cases_empty_for_a_reason(torchstone):
    run = torchstone(
        f"{SIM} --case runtime/several-devices --case memory/host-leaks",
        backend="torch.accelerator.device_count = lambda: 1",
        profile="operators = []",
    )
    assert [(case["outcome"], case["reason"]) for case in run.cases.values()] == [
        ("unclaimed", "the operator is not claimed"),
        ("unverified", "there is only one device"),
    ]
