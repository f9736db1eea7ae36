"""Run folders with known values, written as a sweep writes them and without a rig."""

import math

import numpy as np

from testbed import load_run
from testbed.experiments.order import PointOrder
from testbed.store.arrays import ArrayWriter
from testbed.store.marker import timestamp
from testbed.store.run_folder import RunFolder
from testbed.store.run_record import as_cell

RIG = {"backend": "simulated", "devices": {}, "layout": None, "settings": {}}


def store_run(path, grid, measure, *, order="grid", reference_every=0, missing=(), title=""):
    """`measure` takes the point, whose `number` is among its keys. The points that are `missing` get no row."""
    axes = {"frequency_hz": [5.53e9]} | {key: np.asarray(values).tolist() for key, values in grid.items()}
    shape = [len(values) for values in axes.values()]
    points = PointOrder(math.prod(shape), order, reference_every, seed=1)
    experiment = {"title": title, "measure": "mine", "seed": 1, "order": order, "reference_every": reference_every}
    experiment |= {"compare": [], "grid": {key: axes[key] for key in grid}}
    record = {"experiment": experiment, "axes": axes, "points": len(points), "rig": RIG}
    with RunFolder.open(path, "run", experiment) as folder:
        folder.save(record | {"input_digests": {}, "input_sources": {}})
        rows, writer = folder.rows(sync=False), ArrayWriter(path)
        for number in range(len(points)):
            places = np.unravel_index(points.cells(number), shape)
            point = {key: values[place] for (key, values), place in zip(axes.items(), places, strict=True)}
            results = measure(point | {"number": number})
            arrays = {name: value for name, value in results.items() if np.ndim(value)}
            writer.write(number, arrays)
            if number not in missing:
                row = {"point": number} | {key: as_cell(value) for key, value in point.items()}
                row |= {name: value for name, value in results.items() if name not in arrays}
                rows.append(row | {"reference": int(points.is_reference(number)), "finished_at": timestamp()})
    return load_run(path)
