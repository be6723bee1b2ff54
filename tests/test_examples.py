"""The examples and the demo do what they say."""

from pathlib import Path

import numpy as np
import pytest

import cornu
from cornu import cli, ops
from examples import csv_to_onnx, gan, grad_cam, image_folder, imported, llama, tabular, text, vae
from tests.processes import run_python

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")


@pytest.mark.one_in(2)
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


@pytest.mark.one_in(2)
def test_the_vae_reconstructs_far_better_than_the_mean_image(training_engine):
    held_out = vae.digits()[1]
    error = ((vae.train(verbose=0).predict(held_out, verbose=0) - held_out) ** 2).mean()
    assert error < 0.7 * held_out.var(0).mean()


@pytest.mark.one_in(4)
def test_a_torch_module_learns_on_jax_and_is_served():
    served, back = imported.main()
    assert served == back > 0.9


@pytest.mark.one_in(4)
def test_grad_cam_finds_the_digit(training_engine):
    images, is_left = grad_cam.side_by_side(cornu.datasets.digits.load_data()[1][0][:50])
    heat = grad_cam.grad_cam(grad_cam.train(epochs=3, verbose=0), "last_conv", images)
    assert ((heat.max(1).argmax(1) < 12) == is_left).mean() > 0.9


@pytest.mark.one_in(2)
def test_the_image_classifier(training_engine, tmp_path):
    image_folder.write_digits(tmp_path)
    assert image_folder.train(tmp_path, epochs=6, verbose=0)[1] > 0.93


@pytest.mark.one_in(2)
def test_the_text_classifier_learns_negation(training_engine, tmp_path):
    text.write_reviews(tmp_path)
    model, names, accuracy = text.train(tmp_path, verbose=0)
    verdicts = model.predict(["The film was not dull!", "The film was DULL"], verbose=0).argmax(1)
    assert accuracy > 0.97 and [names[at] for at in verdicts] == ["pleased", "displeased"]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:`generate` runs")
def test_the_language_model_adds(training_engine):
    model = llama.train()
    assert llama.complete(model, [line.rpartition(" ")[0] for line in llama.SUMS]) == llama.SUMS
    assert len({*llama.complete(model, [""] * 20, top_p=0.9, seed=0)} & {*llama.SUMS}) > 10


@pytest.mark.one_in(2)
def test_the_tabular_classifier(training_engine):
    assert tabular.train(verbose=0).evaluate(*tabular.parcels(500, seed=1), verbose=0)[1] > 0.93


@pytest.mark.parametrize(
    "backend",
    [
        "numpy",
        pytest.param("jax", marks=pytest.mark.slow),
        pytest.param("torch", marks=pytest.mark.slow),
    ],
)
def test_preprocessing_and_loading_need_no_tensorflow(backend, tmp_path):
    code = f"""
        import numpy as np, soundfile, cornu
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from examples import image_folder, tabular, text
        from tests.layers.preprocessing.tables import CASES, IMAGE_LAYERS
        from pathlib import Path

        for name, options, data, adapts in CASES:
            layer = getattr(cornu.layers, name)(**options)
            adapts and layer.adapt(data), layer(data)
        for name, options in IMAGE_LAYERS.items():
            getattr(cornu.layers, name)(**options)(np.ones((2, 8, 8, 3)))
        folders = [Path({str(tmp_path)!r}, name) for name in ("images", "texts", "sounds")]
        [folder.mkdir() for folder in folders]
        image_folder.write_digits(folders[0]), text.write_reviews(folders[1])
        soundfile.write(folders[2] / "a.wav", np.zeros(99), 8000)
        (sounds,) = cornu.utils.audio_dataset_from_directory(folders[2], None, verbose=False)
        cornu.layers.MelSpectrogram(16, 8)(sounds[..., 0])
        cornu.layers.STFTSpectrogram("log", 8)(sounds)
        cornu.utils.split_dataset(cornu.utils.timeseries_dataset_from_array(np.ones(9), None, 2), 3)
        scores = [
            image_folder.train(folders[0], epochs=2, verbose=0)[1],
            text.train(folders[1], verbose=0)[2],
            tabular.train(verbose=0).evaluate(*tabular.parcels(99, 1), verbose=0)[1],
        ]
        print(cornu.config.backend(), min(scores) > 0.8)
    """
    assert (
        run_python(code, ("tensorflow", "keras", "grain"), CORNU_BACKEND=backend)
        == f"{backend} True"
    )


def test_the_demo_switches_between_epochs_and_reaches_its_accuracy(capsys, tmp_path):
    assert cli.main(["demo", "--output", str(tmp_path / "digits.keras")]) == 0
    printed = capsys.readouterr().out
    for expected in ("1/12 on numpy", "2/12 on jax", "4/12 on tensorflow", "the same predictions"):
        assert expected in printed
    assert (tmp_path / "digits.keras").exists()


def test_a_csv_file_becomes_a_model_that_onnxruntime_serves(tmp_path):
    cornu.set_backend("numpy")
    csv_to_onnx.write_tickets(tmp_path / "tickets.csv")
    csv_to_onnx.train_and_export(tmp_path / "tickets.csv", tmp_path / "tickets.onnx", verbose=0)
    assert (csv_to_onnx.serve(tmp_path / "tickets.onnx") > 0.5).tolist()[:2] == [True, False]


def test_the_demo_needs_no_other_engine():
    code = "from cornu import cli; assert cli.main(['demo']) == 0"
    assert "12/12 on numpy" in run_python(code, ("jax", "torch", "tensorflow", "onnx", "openvino"))


@pytest.mark.slow
def test_the_demo_reaches_its_accuracy_on_each_engine(training_engine):
    assert cli.main(["demo", "--backend", training_engine]) == 0
