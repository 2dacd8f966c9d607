"""Run a data set through the firmware, with an emulator on each core."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

from recipe_runner.arrays import Arrays, ArrayWriter, Row
from recipe_runner.backends.cortex_m import records
from recipe_runner.data.records import PCM
from recipe_runner.devices.mcu.chip import Chip
from recipe_runner.devices.mcu.emulator import Emulator
from recipe_runner.devices.mcu.image import Image
from recipe_runner.devices.mcu.mailbox import Mailbox
from recipe_runner.graphs.tflite import flatbuffer
from recipe_runner.graphs.tflite.edges import signature_of
from recipe_runner.job import Job
from recipe_runner.signature import Signature

_MOST_CORES = 16


def core_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_CORES)


def infer(job: Job) -> None:
    image, folder = Image.read(job.inputs["firmware"]), job.inputs["samples"]
    count = len(Arrays(folder))
    signature = signature_of(flatbuffer.read(job.inputs["model"]))
    chip, cores = job.settings(records.OnChip).chip, max(1, min(core_count(), count))
    with ArrayWriter(job.out / records.OUTPUTS) as outputs:
        for done, row in enumerate(emulate(image, chip, signature, with_pcm(folder), cores), 1):
            outputs.append(row)
            job.progress(done, count)


def with_pcm(samples: Path) -> Iterator[Row]:
    """The samples, each with its raw audio where the recipe has a front end."""
    audio = Arrays(samples / PCM) if (samples / PCM).exists() else None
    for position, row in enumerate(Arrays(samples)):
        yield row | audio[position] if audio else row


def emulate(
    image: Image, chip: Chip, signature: Signature, rows: Iterable[Row], cores: int
) -> Iterator[Row]:
    """The outputs, in order. Each row meets the memory of a fresh boot, whichever core it gets."""
    free: SimpleQueue[tuple[Emulator, Mailbox]] = SimpleQueue()

    def run(row: Row) -> Row:
        emulator, mailbox = free.get()
        try:
            emulator.rewind()
            return mailbox.run(row)
        finally:
            free.put((emulator, mailbox))

    with ExitStack() as stack:
        for _ in range(cores):
            emulator = stack.enter_context(Emulator(image, chip))
            free.put((emulator, Mailbox(emulator, image, signature)))
        # Threads suffice: unicorn runs without the interpreter's lock.
        pool = ThreadPoolExecutor(cores)
        stack.callback(pool.shutdown, cancel_futures=True)
        pending: deque[Future[Row]] = deque()
        for row in rows:
            pending.append(pool.submit(run, row))
            if len(pending) > 4 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
