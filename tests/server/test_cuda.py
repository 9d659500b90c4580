"""What is asked of onnxruntime for a GPU. No GPU is used: the session is a stand-in."""

from unittest import mock

import onnxruntime

from rhoplan.runtime import graph


def test_cudas_libraries_are_loaded_first_and_its_arithmetic_is_full_float32(monkeypatch):
    runtime, cuda = mock.MagicMock(), "CUDAExecutionProvider"
    runtime.InferenceSession.return_value.get_providers.return_value = [cuda]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda])
    monkeypatch.setattr(onnxruntime, "preload_dlls", runtime.preload_dlls)
    monkeypatch.setattr(onnxruntime, "InferenceSession", runtime.InferenceSession)
    graph._configured.cache_clear()
    graph.Graph({"step.onnx": b""}, "step", graph.RuntimeOptions("cuda"))
    preload, session = runtime.mock_calls[:2]
    assert preload == mock.call.preload_dlls()
    assert session.kwargs["providers"] == [(cuda, {"use_tf32": "0"})]
