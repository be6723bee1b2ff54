"""Text from distilgpt2 with KerasHub, on cornu and on Keras."""

import statistics
import tempfile

from tests.world.running import outcome


def run(rounds):
    print("\n| Engine | Tokens/s | Time / Keras' | First call / Keras' |\n" + "| --- " * 4 + "|")
    for engine in ("jax", "torch"):
        with tempfile.TemporaryDirectory() as folder:
            pairs = [
                [
                    outcome(library, engine, "generation_time", folder)
                    for library in ("cornu", "keras")
                ]
                for _ in range(min(rounds, 3))
            ]
        later, first = (
            statistics.median(a[key] / b[key] for a, b in pairs) for key in ("later", "first")
        )
        rate = 59 / statistics.median(ours["later"] for ours, _ in pairs)
        print(f"| {engine} | {rate:.1f} | {later:.2f} | {first:.2f} |", flush=True)
