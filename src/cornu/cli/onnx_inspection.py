"""`cornu inspect` for an ONNX file. It also says whether cornu can import the model."""

from __future__ import annotations

import math
from collections import Counter

from cornu.common.console import printable
from cornu.common.lazy import optional


def report(file: str) -> int:
    """Print the inputs, outputs, operators and size."""
    onnx = optional("onnx", "onnx", "Inspecting an ONNX file")
    from cornu.importing import onnx_file, onnx_reader, rules

    model = (opened := onnx_file.OnnxFile(file)).model
    graph = model.graph
    stored = {x.name: x for x in graph.initializer} | opened.large
    operators = Counter(node.op_type for node in onnx_file.all_nodes(graph))
    facts = {"Opsets": [f"{name or 'ai.onnx'} {n}" for name, n in onnx_file.opsets(model).items()]}
    for label, side in (("Inputs", graph.input), ("Outputs", graph.output)):
        facts[label] = [
            f"{x.name} [{onnx.helper.printable_type(x.type)}]" for x in side if x.name not in stored
        ]
    facts["Params"] = [f"{sum(math.prod(x.dims) for x in stored.values()):,}"]
    facts["Operators"] = [f"{name} ({count})" for name, count in operators.most_common()]
    print(printable(f'Model: "{graph.name}" (ONNX)'))
    for label, items in facts.items():
        print(printable(f"{label}: {', '.join(items)}"))
    try:
        onnx_reader.checked(opened)
    except rules.UnsupportedOperatorError as error:
        print(*map(printable, str(error).splitlines()), sep="\n")
    return 0
