"""Runs modules, optimizers and whole models on the device, and judges them by the CPU in float64."""
