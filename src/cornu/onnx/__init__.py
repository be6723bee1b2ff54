"""Turns a recorded graph into ONNX, for export and for the OpenVINO engine."""
