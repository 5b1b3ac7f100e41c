"""Time and memory of summarising, each beside the least that the same data could cost.

python benchmarks/streaming.py [--rows 100000000] [--parquet-rows 10000000]
"""

import argparse
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pymc as pm

import conjugacy as cj

FEATURES = [f"x{i}" for i in range(10)]
CHUNK = 1_000_000
RNG = np.random.default_rng(0)


def best(function: Callable[[], Any], repeat: int) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeat))


def report(label: str, ours: float, peer: str, theirs: float) -> None:
    print(
        f"{label:34}{1e3 * ours:9.1f} ms | {peer:24}{1e3 * theirs:9.1f} ms | {ours / theirs:.2f}x"
    )


def in_memory(rows: int = 10_000_000) -> None:
    values = RNG.normal(1, 2, rows)
    flags = (values > 0).astype(np.int64)
    for kind, hold in {"array": lambda v: v, "pm.Data": lambda v: pm.Data("rows", v)}.items():
        with pm.Model() as coin:
            pm.Bernoulli("y", pm.Beta("p", 2, 3), observed=hold(flags))
        with pm.Model() as normal:
            pm.Normal("y", pm.Normal("mu", 0, 10), 2, observed=hold(values))
        for name, model, data in (("Bernoulli", coin, flags), ("Normal", normal, values)):
            ours = best(lambda model=model: cj.posterior(model), 15)
            report(f"{name} posterior, {kind}", ours, "NumPy sum", best(data.sum, 15))


def regression(matrix: bool) -> pm.Model:
    with pm.Model(coords={"feature": FEATURES}) as model:
        beta = pm.Normal("beta", 0, 5, dims="feature")
        if matrix:
            mean = pm.Data("X", np.zeros((2, 10)), dims=("row", "feature")) @ beta
        else:
            mean = sum(beta[i] * pm.Data(name, np.zeros(2)) for i, name in enumerate(FEATURES))
        mean += pm.Normal("intercept", 0, 5)
        pm.Normal("obs", mean, pm.HalfNormal("sigma", 2), observed=pm.Data("y", np.zeros(2)))
    return model


def simulate() -> dict[str, np.ndarray]:
    design = RNG.normal(size=(CHUNK, 10))
    return {"X": design, "y": 1 + design @ np.linspace(-1, 1, 10) + RNG.normal(size=CHUNK)}


def added_memory(function: Callable[[], Any]) -> tuple[float, float]:
    """Seconds, and the most megabytes by which the process grew."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        function()
    finally:
        done.set()
    return time.perf_counter() - start, (max(sizes) - sizes[0]) / 1e6


def streamed(rows: int) -> None:
    """Each chunk is a fresh copy of one, since drawing it would take longer than reducing it."""
    model, chunk = regression(matrix=True), simulate()

    def chunks(count: int) -> Iterator[dict[str, np.ndarray]]:
        return ({name: values.copy() for name, values in chunk.items()} for _ in range(count))

    cj.summarize(model, chunks(1))
    for count in (max(rows // CHUNK // 10, 1), rows // CHUNK):
        seconds, grown = added_memory(lambda count=count: cj.summarize(model, chunks(count)))
        print(f"{count * CHUNK:>13,} rows by 10 in chunks: {seconds:6.2f} s, {grown:4.0f} MB added")


def from_parquet(rows: int) -> None:
    chunk = simulate()
    table = pa.table({**dict(zip(FEATURES, chunk["X"].T, strict=True)), "y": chunk["y"]})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        with pq.ParquetWriter(path, table.schema) as writer:
            for _ in range(rows // CHUNK):
                writer.write_table(table)
        readers = {
            "Arrow read_table": lambda: pq.read_table(path),
            "Arrow batches": lambda: sum(map(len, pq.ParquetFile(path).iter_batches(1 << 18))),
            "DuckDB batches": lambda: sum(
                map(len, duckdb.read_parquet(str(path)).to_arrow_reader())
            ),
        }
        reading = {name: best(read, 3) for name, read in readers.items()}
        for label, matrix in {"one matrix": True, "ten containers": False}.items():
            model = regression(matrix)
            runs = [added_memory(lambda model=model: cj.summarize(model, path)) for _ in range(3)]
            for peer, seconds in reading.items():
                report(f"Parquet, {label}", min(runs)[0], peer, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--parquet-rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    in_memory()
    streamed(arguments.rows)
    from_parquet(arguments.parquet_rows)
