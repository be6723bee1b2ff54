"""A variational autoencoder for digits, with one `train_step` for every backend.

CORNU_BACKEND=tensorflow python examples/vae.py
"""

import cornu
from cornu import layers, ops


class VAE(cornu.Model):
    def __init__(self, code_size=4, **kwargs):
        super().__init__(**kwargs)
        self.encoder = cornu.Sequential([layers.Dense(64, "relu"), layers.Dense(2 * code_size)])
        self.decoder = cornu.Sequential([layers.Dense(64, "relu"), layers.Dense(64)])
        self.reconstruction = cornu.metrics.Mean("reconstruction")
        self.divergence = cornu.metrics.Mean("divergence")
        self.seeds = cornu.random.SeedGenerator()

    def call(self, images):
        mean, _ = ops.split(self.encoder(images), 2, axis=-1)
        return ops.sigmoid(self.decoder(mean))

    def train_step(self, images):
        def objective():
            mean, log_variance = ops.split(self.encoder(images), 2, axis=-1)
            noise = cornu.random.normal(ops.shape(mean), seed=self.seeds)
            logits = self.decoder(mean + noise * ops.exp(log_variance / 2))
            errors = ops.sum(ops.binary_crossentropy(images, logits, from_logits=True), axis=-1)
            excess = ops.sum(mean * mean + ops.exp(log_variance) - log_variance - 1, axis=-1) / 2
            self.reconstruction.update_state(errors)
            self.divergence.update_state(excess)
            return ops.mean(errors + excess)

        _, grads = cornu.value_and_grad(objective, self.trainable_variables)()
        self.optimizer.apply(grads, self.trainable_variables)
        return {metric.name: metric.result() for metric in (self.reconstruction, self.divergence)}


def digits():
    (train, _), (test, _) = cornu.datasets.digits.load_data()
    return train.reshape(-1, 64) / 16, test.reshape(-1, 64) / 16


def train(epochs=20, verbose=2):
    cornu.utils.set_random_seed(0)
    vae = VAE()
    vae.compile(cornu.optimizers.Adam(3e-3), jit_compile=True)
    vae.fit(digits()[0], epochs=epochs, verbose=verbose)
    return vae


if __name__ == "__main__":
    held_out = digits()[1]
    error = ((train().predict(held_out, verbose=0) - held_out) ** 2).mean()
    print(
        f"squared error on held-out digits: {error:.4f}; "
        f"of the mean image: {held_out.var(0).mean():.4f}"
    )
