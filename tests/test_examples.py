"""The examples and the demo do what they say."""

import numpy as np
import pytest

import cornu
from cornu import demo, ops
from examples import gan, grad_cam, vae
from tests.processes import run_python

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")


def test_the_gan_learns_the_cloud_and_is_saved_with_both_optimizers(training_engine, tmp_path):
    trained = gan.train(verbose=0)
    fakes = ops.convert_to_numpy(trained.sample(2000))
    np.testing.assert_allclose(fakes.mean(0), gan.CENTRE, atol=0.3)
    np.testing.assert_allclose(fakes.std(0), gan.SPREAD, atol=0.25)

    trained.save(tmp_path / "gan.keras")
    loaded = cornu.saving.load_model(tmp_path / "gan.keras", {"GAN": gan.GAN})
    for name in ("generator_optimizer", "critic_optimizer"):
        before, after = getattr(trained, name), getattr(loaded, name)
        assert int(after.iterations) == 1500
        for a, b in zip(before.variables, after.variables, strict=True):
            np.testing.assert_array_equal(a.numpy(), b.numpy())


def test_the_vae_reconstructs_far_better_than_the_mean_image(training_engine):
    held_out = vae.digits()[1]
    error = ((vae.train(verbose=0).predict(held_out, verbose=0) - held_out) ** 2).mean()
    assert error < 0.7 * held_out.var(0).mean()


@pytest.mark.one_in(2)
def test_grad_cam_finds_the_digit(training_engine):
    images, is_left = grad_cam.side_by_side(cornu.datasets.digits.load_data()[1][0][:50])
    heat = grad_cam.grad_cam(grad_cam.train(epochs=3, verbose=0), "last_conv", images)
    assert ((heat.max(1).argmax(1) < 12) == is_left).mean() > 0.9


def test_the_demo_switches_between_epochs_and_reaches_its_accuracy(capsys, tmp_path):
    assert demo.main(["--output", str(tmp_path / "digits.keras")]) == 0
    printed = capsys.readouterr().out
    for expected in ("1/12 on numpy", "2/12 on jax", "4/12 on tensorflow", "the same predictions"):
        assert expected in printed
    assert (tmp_path / "digits.keras").exists()


def test_the_demo_needs_no_other_engine():
    code = "from cornu import demo; assert demo.main([]) == 0"
    assert "12/12 on numpy" in run_python(code, ("jax", "torch", "tensorflow", "onnx", "openvino"))


@pytest.mark.slow
def test_the_demo_reaches_its_accuracy_on_each_engine(training_engine):
    assert demo.main(["--backend", training_engine]) == 0


@pytest.mark.parametrize(("name", "message"), [("openvino", "cannot train"), ("jxa", "'jax'")])
def test_the_demo_refuses_a_backend_that_cannot_train(name, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        demo.main(["--backend", name])
    assert message in capsys.readouterr().err
