"""Draws a fair sample of the training rows that does not depend on their order or their files."""

import numpy as np

from linreg.base.parallel import ordered_map
from linreg.schema.chunk import PendingChunk
from linreg.sources.partition import Partition
from linreg.summaries.dataset import Dataset
from linreg.summaries.scan import plain_table, usable
from linreg.summaries.split import Split
from linreg.summaries.summary import Sample
from linreg.terms.schema import Schema


def draw(dataset: Dataset, schema: Schema, split: Split | None, share: float) -> Sample:
    sources = [each for each in dataset.sources if each.label not in dataset.out_of_window]
    jobs = dataset.jobs(
        read_sample, schema, split, min(share, 1.0), sources=sources, merge=Sample.join
    )
    return Sample.join(list(dataset.run(jobs, Sample)))


def read_sample(partition: Partition, schema: Schema, split: Split | None, share: float) -> Sample:
    columns = schema.needed(whole=split is not None)

    def pick(pending: PendingChunk) -> Sample:
        batch = schema.read(pending(), columns)
        hashes, keys = schema.hashes(batch)
        kept = usable(batch.rows) & (hashes <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
        if split:
            kept &= split.trains(split.positions(batch.table, keys))
        chosen = np.flatnonzero(kept)
        return Sample(hashes[chosen], plain_table(batch, chosen))

    return Sample.join(list(ordered_map(pick, partition.chunks(schema.request(columns)))))
