"""A table with an old-style Sequential, early stopping, and an .h5 file."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from tensorflow.keras.callbacks import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau
from tensorflow.keras.layers import Activation, BatchNormalization, Dense, Dropout
from tensorflow.keras.models import Sequential, load_model
from tensorflow.keras.optimizers import SGD
from tensorflow.keras.regularizers import l2

frame = pd.DataFrame(np.random.rand(200, 4), columns=list("abcd"))
labels = (frame.a > frame.b).astype(int)
x_train, x_test, y_train, y_test = train_test_split(frame, labels)
model = Sequential()
model.add(Dense(8, input_dim=4, kernel_initializer="uniform", kernel_regularizer=l2(1e-3)))
model.add(BatchNormalization())
model.add(Activation("relu"))
model.add(Dropout(0.1))
model.add(Dense(1, activation="sigmoid"))
model.compile(
    SGD(learning_rate=0.1, decay=1e-6, momentum=0.9),
    "binary_crossentropy",
    metrics=["accuracy", "AUC"],
)
callbacks = [
    EarlyStopping("val_AUC", mode="max", patience=2, restore_best_weights=True),
    ModelCheckpoint("best.h5", save_best_only=True),
    ReduceLROnPlateau(epsilon=1e-4),
]
history = model.fit(
    x_train,
    y_train,
    epochs=3,
    validation_data=(x_test, y_test),
    class_weight={0: 1, 1: 2},
    callbacks=callbacks,
)
loss, accuracy, auc = model.evaluate(x_test, y_test)
print(
    "RESULT",
    sorted(pd.DataFrame(history.history).columns),
    load_model("best.h5").predict(x_test).shape,
)
