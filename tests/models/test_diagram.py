import re
import shutil
import sys
import types
from xml.etree import ElementTree

import pytest

import cornu
from cornu import layers
from cornu.utils import model_to_dot, plot_model

ODD = '<b>"a" & \\N]; x -> y'


def branched(name="last"):
    a, b = cornu.Input((4,), name="a"), cornu.Input((4,), name="b")
    inner = cornu.Model(
        [a, b], [layers.Dense(3, "relu", name="c")(a), layers.Dense(3, name="d")(b)]
    )
    x, y = cornu.Input((4,), name="x"), cornu.Input((4,), name="y")
    inner.name, inner.trainable = "inner", False
    return cornu.Model([x, y], layers.Dense(1, name=name)(inner([y, x])[1]))


def arrows(dot):
    names = dict(re.findall(r'(n\d+) \[label=.*?f5">(\w+) ', dot.to_string()))
    return sorted(f"{names[e.get_source()]}>{names[e.get_destination()]}" for e in dot.get_edges())


def test_arrows_follow_the_tensors():
    assert arrows(model_to_dot(branched())) == ["inner>last", "x>inner", "y>inner"]
    expanded = model_to_dot(branched(), expand_nested=True)
    assert arrows(expanded) == ["a>c", "b>d", "d>last", "x>b", "y>a"]
    assert type(model_to_dot(branched(), subgraph=True)).__name__ == "Cluster"


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("show_shapes", "out: (None, 1)"),
        ("show_dtype", "dtype: float32"),
        ("show_layer_activations", "activation: relu"),
        ("show_trainable", "trainable: no"),
        ("show_layer_names", "last"),
    ],
)
def test_options(option, text):
    for is_on in (False, True):
        dot = model_to_dot(branched(), expand_nested=True, **{option: is_on})
        assert (text in dot.to_string()) == is_on


@pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")
def test_graphviz_draws_names_as_text(tmp_path):
    plot_model(branched(ODD), tmp_path / "model.svg", show_layer_names=True, expand_nested=True)
    assert ODD in "".join(ElementTree.parse(tmp_path / "model.svg").getroot().itertext())


def test_names_are_text_in_dot():
    label = model_to_dot(branched(ODD)).get_nodes()[-1].get_label()
    assert ODD.replace("\\", "\\\\") in "".join(ElementTree.fromstring(label[1:-1]).itertext())


def test_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ImportError, match="package graphviz"):
        plot_model(branched(), tmp_path / "model.png")
    monkeypatch.setitem(sys.modules, "pydot", None)
    with pytest.raises(ImportError, match=r"cornu\[plot\]"):
        model_to_dot(branched())
    assert not list(tmp_path.iterdir())


def test_a_notebook_gets_the_summary_as_html(monkeypatch, capsys):
    shown, fake = [], types.SimpleNamespace
    monkeypatch.setitem(sys.modules, "IPython", fake(get_ipython=lambda: fake(kernel=1)))
    monkeypatch.setitem(
        sys.modules, "IPython.display", fake(display=lambda x, raw: shown.append(x))
    )
    (model := branched(ODD)).summary()
    assert (shown[0]["text/html"], capsys.readouterr().out) == (model._repr_html_(), "")
    rows = ElementTree.fromstring(model._repr_html_().replace("<br>", "")).findall(".//tr")
    assert [cell.text for cell in rows[-1]] == [f"{ODD} (Dense)", "(None, 1)", "4", "inner"]
