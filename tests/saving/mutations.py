"""Changes cornu's configs at random and loads them: it works, or a ValueError names the file.

This runs in a process of its own, with a cap on its memory.
"""

import faulthandler
import json
import random
import resource
import warnings
import zipfile
from pathlib import Path

import cornu
from tests.saving import zoo
from tests.saving.files import rewrite, save, stepped

ODD = [
    None,
    True,
    -1,
    0,
    1.5,
    "",
    "x",
    "float64",
    [],
    [[]],
    {},
    [None, None],
    {"class_name": 1, "config": 2},
]
HUGE = [10**5, 10**9, 10**13]


def is_refused(load, path, what):
    faulthandler.dump_traceback_later(30, exit=True)  # a hang is a failure, whatever the machine
    try:
        load(path)
    except ValueError as error:
        assert path.name in str(error) and not isinstance(error.__cause__, MemoryError), what
        return True
    return False


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, (dict, list)):
            yield from places(item)


def mutate_config(chance, folder, rounds, values):
    for name in ("convnet", "branches", "text", "catalogue"):
        model, _, y = zoo.MODELS[name](cornu)
        if name == "convnet":
            kinds = "Precision AUC RecallAtPrecision F1Score MeanIoU".split()
            given = {"RecallAtPrecision": (0.5,), "MeanIoU": (3,)}
            model.compile(
                "adam", "mse", metrics=[getattr(cornu.metrics, k)(*given.get(k, ())) for k in kinds]
            )
        path = save(model if y is None else stepped(model), folder / "m.keras")
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
        found = [(x, key) for x, key in places(config) if values is ODD or type(x[key]) is int]
        for holder, key in chance.sample(found, min(len(found), rounds * (4 if y is None else 30))):
            old, holder[key] = holder[key], chance.choice(values)
            rewrite(path, "config.json", lambda _, config=config: json.dumps(config))
            yield is_refused(cornu.saving.load_model, path, (name, key, holder))
            holder[key] = old


def run(part, folder, rounds):
    """Print how many files were refused."""
    warnings.simplefilter("ignore")
    zoo.catalogue(cornu)  # so that libraries are loaded before the cap is set
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (1 << 30), -1))
    given = random.Random(part), Path(folder), rounds
    values = HUGE if part == "sizes" else ODD
    print(sum(mutate_config(*given, values)))
