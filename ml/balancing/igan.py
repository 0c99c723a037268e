"""The imbalanced GAN of the LeNet-5 and LSTM paper, which works on the output of a learned feature extractor.

The extractor is the first half of an autoencoder. Its second half turns generated features back into flows, so that
they can be checked, and any detector can learn from them.
"""

from typing import Any

import numpy as np

from ml.balancing.gan_data import BATCH, RareRows
from ml.runtime.progress import Progress

NOISE = 16
EXTRACTED = 32
EXTRACTOR_STEPS = 2000
MIN_STEPS, MAX_STEPS = 1000, 3000
REPORT_EVERY = 100
# Training ends once the discriminator's mean answer, on real rows and on generated ones, is this near one half.
EQUILIBRIUM_TOLERANCE = 0.05
# As published, the generator collapses to one row per class. Two additions prevent that: noise on the discriminator's
# input, and a penalty on each class's energy distance from its real rows.
INSTANCE_NOISE = 0.05
ENERGY_WEIGHT = 10.0


def generate(classes: list[np.ndarray], counts: list[int], seed: int, progress: Progress) -> list[np.ndarray]:
    from ml.detectors import keras_training  # isort: skip
    import tensorflow as tf
    from keras import optimizers

    keras_training.set_seed(seed)
    rows = RareRows(classes, seed)
    extractor, decoder = _fit_extractor(rows, progress)
    generator, discriminator = _generator(len(classes)), _discriminator(len(classes))
    g_optimizer, d_optimizer = (optimizers.Adam(5e-4, beta_1=0.5) for _ in range(2))

    @tf.function(autograph=False)
    def step(points: Any, conditions: Any) -> Any:
        fakes = generator([tf.random.normal((BATCH, NOISE)), conditions], training=True)
        extracted = extractor(points)
        real, fake = (
            discriminator([features + tf.random.normal(features.shape, stddev=INSTANCE_NOISE), conditions])
            for features in (extracted, fakes)
        )
        d_loss = tf.reduce_mean(tf.nn.softplus(-real) + tf.nn.softplus(fake))
        g_loss = tf.reduce_mean(tf.nn.softplus(-fake)) + ENERGY_WEIGHT * _energy_distance(extracted, fakes, conditions)
        updates = ((g_optimizer, g_loss, generator), (d_optimizer, d_loss, discriminator))
        for optimizer, loss, network in updates:
            optimizer.apply(keras_training.gradients(loss, network.trainable_weights), network.trainable_weights)
        return d_loss, tf.reduce_mean(tf.sigmoid(real)), tf.reduce_mean(tf.sigmoid(fake))

    for done in range(REPORT_EVERY, MAX_STEPS + 1, REPORT_EVERY):
        loss, *answers = np.mean([step(*batch) for batch in zip(*rows.batches(REPORT_EVERY), strict=True)], axis=0)
        progress.epoch("IGAN", {"loss": float(loss)})
        progress.advance(0.2 + 0.8 * done / MAX_STEPS)
        if done >= MIN_STEPS and all(abs(answer - 0.5) < EQUILIBRIUM_TOLERANCE for answer in answers):
            break
    progress.log(
        f"After {done:,} steps IGAN's discriminator answers {answers[0]:.2f} on real flows "
        f"and {answers[1]:.2f} on generated ones."
    )
    return rows.draw(counts, NOISE, lambda given: decoder(generator(given)))


def _energy_distance(real: Any, fakes: Any, conditions: Any) -> Any:
    """Up to a constant: generated rows' mean distance to real ones of their class, less that to each other."""
    import tensorflow as tf

    pairs = tf.matmul(conditions, conditions, transpose_b=True) - tf.eye(BATCH)

    def mean_distance(others: Any) -> Any:
        squares = tf.reduce_sum(fakes**2, 1)[:, None] + tf.reduce_sum(others**2, 1) - 2 * fakes @ tf.transpose(others)
        return tf.reduce_sum(tf.sqrt(tf.maximum(squares, 1e-6)) * pairs) / tf.maximum(tf.reduce_sum(pairs), 1)

    return 2 * mean_distance(real) - mean_distance(fakes)


def _fit_extractor(rows: RareRows, progress: Progress) -> tuple[Any, Any]:
    from keras import Input, Sequential, layers, optimizers

    width = rows.points.shape[1]
    extractor, decoder = (
        Sequential([Input((before,)), layers.Dense(128, "leaky_relu"), layers.Dense(after, "sigmoid")])
        for before, after in ((width, EXTRACTED), (EXTRACTED, width))
    )
    both = Sequential([extractor, decoder])
    both.compile(optimizers.Adam(3e-3), "binary_crossentropy")
    for done in range(REPORT_EVERY, EXTRACTOR_STEPS + 1, REPORT_EVERY):
        for points in rows.batches(REPORT_EVERY)[0]:
            both.train_on_batch(points, points)
        progress.advance(0.2 * done / EXTRACTOR_STEPS)
    return extractor, decoder


def _generator(classes: int) -> Any:
    from keras import Input, Model, layers

    given = [Input((NOISE,)), Input((classes,))]
    signal = layers.Reshape((8, 16))(layers.Dense(128, "leaky_relu")(layers.Concatenate()(given)))
    for _ in range(2):
        signal = layers.Conv1D(16, 3, padding="same")(signal)
        signal = layers.LeakyReLU(0.2)(layers.BatchNormalization(momentum=0.9)(signal))
    return Model(given, layers.Dense(EXTRACTED, "sigmoid")(layers.Flatten()(signal)))


def _discriminator(classes: int) -> Any:
    from keras import Input, Model, layers

    given = [Input((EXTRACTED,)), Input((classes,))]
    signal = layers.Concatenate()(given)
    for units in (128, 64):
        signal = layers.Dense(units, "leaky_relu")(signal)
    return Model(given, layers.Dense(1)(signal))
