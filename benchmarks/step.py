"""One gradient step through SD's encoder on every back end, beside the eager baseline."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from benchmarks import common

TFLOP_AT_512 = 2.2
ROWS = ["eager:float32", "auto:auto", "torch:float32", "onnx:auto"]
_row = None  # in the process that runs it


class Row:
    """One back end and precision, loaded for timing."""

    def __init__(self, backend, precision, side, args):
        self._memory, self._clock = common.MemoryMeter(args.device), args.clock
        self.name = f"{backend}, {precision}"
        with self._memory.measure():
            if backend == "eager":
                self._step = common.create_eager_step(
                    (side, side), args.device, precision, args.seeded
                )
            else:
                self._step = self._create_sdk_step(backend, precision, side, args)

    def _create_sdk_step(self, backend, precision, side, args):
        import torch

        from atfs_sdk.gradient.backends import load_backend
        from atfs_sdk.gradient.device import resolve_device

        device = resolve_device(args.device)
        loaded = load_backend(common.get_extractor("sd", args.seeded), backend, precision, device)
        self.name += f" ({loaded.name}, {loaded.precision})"
        pixels, target = torch.rand(1, 3, side, side, device=device), torch.zeros((), device=device)
        return lambda: float(loaded.compute_gradient(pixels, target)[1].flatten()[0])

    def measure(self):
        with self._memory.measure():
            elapsed = common.measure_seconds(self._step, self._clock)
        return elapsed, self._memory.gigabytes


def load_row(*arguments):
    global _row
    _row = Row(*arguments)
    return _row.name


def measure_row():
    return _row.measure()


def main():
    from atfs_sdk import ConfigurationError

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 512])
    parser.add_argument("--rounds", type=int, default=4)
    common.add_machine_options(parser)
    parser.add_argument("--rows", nargs="+", default=ROWS, help="BACKEND:PRECISION; eager first")
    parser.add_argument("--peak", type=float, help="the device's TFLOP/s, to give the share used")
    args = parser.parse_args()
    candidates = [row.split(":") for row in args.rows]
    rows = []
    for side in args.sides:
        with ExitStack() as stack:
            pools = {}
            for candidate in candidates:  # A process each, so that each peak is its own.
                pool = stack.enter_context(
                    ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                )
                try:
                    pools[pool.submit(load_row, *candidate, side, args).result()] = pool
                except ConfigurationError as error:
                    print(f"{candidate[0]} is left out: {error}")
            rounds = [
                [pool.submit(measure_row).result() for pool in pools.values()]
                for _ in range(args.rounds)
            ]
        best = [min(time for time, _ in runs) for runs in zip(*rounds, strict=True)]
        for name, time, (_, peak) in zip(pools, best, rounds[-1], strict=True):
            rate = TFLOP_AT_512 * (side / 512) ** 2 / time
            speed = f"{rate:.3g}" + (f" ({rate / args.peak:.0%} of peak)" if args.peak else "")
            rows.append([side, name, f"{time:.3g}", f"{best[0] / time:.2f}", speed, f"{peak:.2f}"])
    header = ["Pixels", "Back end, precision", "Best s", "Times eager", "TFLOP/s"]
    common.print_table([*header, common.MemoryMeter.get_heading(args.device)], rows)
    if len(rows) < len(candidates) * len(args.sides):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
