"""Tests of our own, written as PyTorch writes its. Each option of a profile changes the fate of one."""

import os
import unittest

import torch
from torch.testing._internal import common_utils
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests, onlyCUDA, ops
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import TestCase, run_tests


def classified(name):
    """Before 2.14 there is no such thing, and classes are told apart by how they are made."""
    return getattr(getattr(common_utils, "HardwareClassification", None), name, None)


def named(*names):
    return [op for op in op_db if op.full_name in names]


class TestOperators(TestCase):
    hw_classification = classified("ACCELERATOR")

    @ops(named("sin", "cos", "tan"), allowed_dtypes=(torch.float32, torch.float64))
    def test_against_cpu(self, device, dtype, op):
        x = torch.linspace(0.1, 1, 9, dtype=dtype)
        self.assertEqual(op(x.to(device)).cpu(), op(x))

    @ops(named("sin", "cos"), allowed_dtypes=(torch.float32,))
    def test_a_little_off(self, device, dtype, op):
        x = torch.linspace(0.1, 1, 9, dtype=dtype)
        self.assertEqual(op(x.to(device)).cpu() + 5e-5, op(x))

    @dtypes(torch.float32, torch.float64)
    def test_by_dtype(self, device, dtype):
        self.assertEqual(torch.ones(2, device=device, dtype=dtype).sum().item(), 2)

    def test_unsupported(self, device):
        raise NotImplementedError(device)

    def test_crashes(self, device):
        os.abort()

    @unittest.skip("slow")
    def test_skipped(self, device):
        raise AssertionError(device)

    @onlyCUDA
    def test_guarded(self, device):
        raise AssertionError(device)


class TestLegacy(TestCase):
    """It has no classification, so PyTorch's own filter would drop it."""

    @onlyCUDA
    def test_guarded(self, device):
        self.assertEqual(torch.ones(1, device=device).device.type, self.device_type)


class TestGraphs(TestCase):
    hw_classification = classified("ACCELERATOR")

    def test_capture(self, device):
        raise NotImplementedError(device)


class TestFramework(TestCase):
    hw_classification = classified("GENERIC")

    def test_sizes(self):
        self.assertEqual(torch.Size([2, 3]).numel(), 6)


class TestDriver(TestCase):
    hw_classification = classified("CUDA")

    def test_version(self):
        self.assertIsInstance(torch.__version__, str)


for generic in (TestOperators, TestLegacy, TestGraphs):
    instantiate_device_type_tests(generic, globals())
del generic

if __name__ == "__main__":
    run_tests()
