"""What each release stores for later ones to open. Add to this; change nothing that is here.

Each function gives a model, its inputs, and its targets if it is compiled.
"""

import numpy as np

import cornu
from cornu import callbacks, layers, metrics, optimizers
from tests.saving import zoo

TOKENS = np.array([[1, 2, 3, 4], [6, 5, 0, 0], [2, 0, 0, 0], [3, 3, 1, 0]] * 3, "int32")
CLASSES = np.array([0, 1, 1, 0, 1, 0] * 2, "int32")


def counting():
    stack = [layers.Dense(4, "tanh"), layers.BatchNormalization(), layers.Dropout(0.25)]
    model = cornu.Sequential([cornu.Input((3,)), *stack, layers.Dense(1, "sigmoid")])
    counts = [metrics.AUC(9, name="auc"), metrics.Precision(name="precision"), "accuracy"]
    counts += [metrics.BinaryIoU(name="iou"), metrics.F1Score(threshold=0.5, name="f1")]
    counts += [metrics.MeanAbsoluteError(name="mae"), metrics.R2Score(name="r2")]
    model.compile(optimizers.Adam(0.05, use_ema=True), "binary_crossentropy", metrics=counts)
    return model, zoo.floats(12, 3), CLASSES[:, None].astype("float32")


def masked():
    """Masks reach the pooling through a recurrent layer, attention and an inner model."""
    tokens = cornu.Input((4,), dtype="int32")
    x = layers.GRU(3, return_sequences=True)(layers.Embedding(7, 3, mask_zero=True)(tokens))
    x = layers.TimeDistributed(layers.Dense(3))(
        layers.MultiHeadAttention(1, 2, use_bias=False)(x, x)
    )
    x = cornu.Sequential([layers.RMSNormalization(), layers.Dense(3, "tanh")])(x)
    model = cornu.Model(tokens, layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(x)))
    iou = metrics.MeanIoU(2, sparse_y_pred=False, name="iou")
    model.compile(optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy", metrics=[iou])
    return model, TOKENS, CLASSES


def _embedding_stack():
    stack = [layers.Embedding(7, 8), layers.Dense(4, "tanh"), layers.Flatten(), layers.Dense(2)]
    return cornu.Sequential([cornu.Input((4,), dtype="int32"), *stack])


def lora():
    model = _embedding_stack()
    model.layers[0].enable_lora(2)
    model.layers[1].enable_lora(2, 3)
    model.layers[3].trainable = False
    model.compile(optimizers.AdamW(0.05), "mse")
    return model, TOKENS, zoo.floats(12, 2)


def int8_with_lora():
    model = _embedding_stack()
    rule = cornu.quantizers.Int8QuantizationConfig(activation_quantizer=None)
    model.quantize(config=rule, verbose=False)
    model.layers[1].enable_lora(2)
    model.compile(optimizers.RMSprop(0.01), "mse")
    return model, TOKENS, zoo.floats(12, 2)


def int4():
    (model := _embedding_stack()).quantize("int4", verbose=False)
    return model, TOKENS, None


def vocabulary():
    lookup = layers.StringLookup(vocabulary=["a", "b", "ü"], output_mode="one_hot")
    model = cornu.Sequential([cornu.Input((), dtype="string"), lookup, layers.Dense(2)])
    return model, np.array(["ü", "a", "z"], object), None


def subclassed():
    model, *_ = zoo.subclassed(cornu)
    return model, zoo.floats(12, 4), zoo.floats(12, 2)


def catalogue():
    """A backup knows its model by the layers' configs, so this one has most kinds of layer."""
    model, x, _ = zoo.catalogue(cornu)
    model.compile("sgd", ["mse"] * len(model.outputs))
    return (
        model,
        [np.tile(part.T, 6).T for part in x],
        [np.zeros((12, *y.shape[1:]), "float32") for y in model.outputs],
    )


MODELS = {
    make.__name__: make
    for make in (counting, masked, lora, int8_with_lora, int4, vocabulary, subclassed)
}
RESUMED = {make.__name__: make for make in (counting, masked, lora, subclassed, catalogue)}


def step(model, x, y):
    model.fit(x, y, batch_size=12, shuffle=False, verbose=0)


def train(make, backup_dir, *more):
    """Give the weights and the history after three epochs of three batches."""
    cornu.utils.clear_session(free_memory=False)  # the history has the outputs' default names
    model, x, y = make()
    hooks = [callbacks.BackupAndRestore(backup_dir, 1), callbacks.EarlyStopping("loss", patience=5)]
    history = model.fit(x, y, batch_size=4, epochs=3, verbose=0, callbacks=[*hooks, *more])
    return model.get_weights(), history.history
