"""A GAN with two optimizers. Its one `train_step` runs compiled on JAX, torch and TensorFlow.

CORNU_BACKEND=torch python examples/gan.py
"""

import numpy as np

import cornu
from cornu import layers, ops

CENTRE, SPREAD = np.array([2.0, -1.0]), 0.5  # the cloud of points to imitate


class GAN(cornu.Model):
    def __init__(self, noise_size=4, **kwargs):
        super().__init__(**kwargs)
        self.noise_size = noise_size
        self.generator = cornu.Sequential([layers.Dense(32, "leaky_relu"), layers.Dense(2)])
        self.critic = cornu.Sequential(
            [layers.Dense(32, "leaky_relu"), layers.Dense(32, "leaky_relu"), layers.Dense(1)]
        )
        self.generator_optimizer = cornu.optimizers.Adam(1e-3, beta_1=0.5, use_ema=True)
        self.critic_optimizer = cornu.optimizers.Adam(4e-3, beta_1=0.5)
        self.generator_loss = cornu.metrics.Mean("generator_loss")
        self.critic_loss = cornu.metrics.Mean("critic_loss")
        self.seeds = cornu.random.SeedGenerator()
        self.critic(self.generator(cornu.Input((noise_size,))))  # makes the weights

    def sample(self, count):
        return self.generator(cornu.random.normal((count, self.noise_size), seed=self.seeds))

    def train_step(self, real):
        def wrongness(points, label):
            verdicts = self.critic(points)
            targets = ops.ones_like(verdicts) * label
            return ops.mean(ops.binary_crossentropy(targets, verdicts, from_logits=True))

        def improve(network, optimizer, tracker, objective):
            loss, grads = cornu.value_and_grad(objective, network.trainable_variables)()
            optimizer.apply(grads, network.trainable_variables)
            tracker.update_state(loss)

        count = ops.shape(real)[0]
        improve(
            self.critic,
            self.critic_optimizer,
            self.critic_loss,
            lambda: wrongness(real, 1.0) + wrongness(self.sample(count), 0.0),
        )
        improve(
            self.generator,
            self.generator_optimizer,
            self.generator_loss,
            lambda: wrongness(self.sample(count), 1.0),
        )
        return {metric.name: metric.result() for metric in (self.critic_loss, self.generator_loss)}


def train(epochs=15, verbose=2):
    cornu.utils.set_random_seed(0)
    points = np.random.default_rng(0).normal(CENTRE, SPREAD, (6400, 2))
    gan = GAN()
    gan.compile(optimizer=None, jit_compile=True)
    gan.fit(points, batch_size=64, epochs=epochs, verbose=verbose)
    # The two networks circle around the answer, so the generator's moving average is closer to it.
    gan.generator_optimizer.finalize_variable_values(gan.generator.trainable_variables)
    return gan


if __name__ == "__main__":
    fakes = ops.convert_to_numpy(train().sample(2000))
    print(f"wanted: centre {CENTRE}, spread {SPREAD}")
    print(f"made:   centre {fakes.mean(0).round(2)}, spread {fakes.std(0).round(2)}")
