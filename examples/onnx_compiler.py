"""ONNX Runtime as a compiler of exported programs. onnxruntime.toml names `compile_program`."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import torch


def compile_program(program):
    try:
        model = torch.onnx.export(program, verbose=False).model_proto
    except torch.onnx.OnnxExporterError as error:
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        if "No ONNX function found" in str(cause):
            raise NotImplementedError(str(cause)) from error
        raise cause from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [x.name for x in model.graph.input]
    # ONNX has a complex tensor as a real one with two parts in its last dimension.
    (output,) = program.graph.find_nodes(op="output")
    results = [getattr(node, "meta", {}).get("val") for node in output.args[0]]
    are_complex = [torch.is_tensor(x) and x.is_complex() for x in results]

    def run(*tensors):
        real = (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in tensors)
        given = {name: x.detach().resolve_neg().numpy().copy() for name, x in zip(names, real, strict=True)}
        found = zip(map(torch.tensor, session.run(None, given)), are_complex, strict=False)
        return [torch.view_as_complex(x) if is_complex else x for x, is_complex in found]

    return run
