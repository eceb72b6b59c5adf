"""Writes a dataset of very many tiny examples with cropfeed's own writer, which saves making a million files."""

from pathlib import Path

import numpy as np

from cropfeed.records.manifest import Manifest, Provenance
from cropfeed.records.output import Output, Receipt
from cropfeed.records.writer import ShardWriter, make_record
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.codecs.decode import Decoding

SHARDS, PER_SHARD = 5000, 200


def write_dataset(out: Path) -> None:
    output, receipts = Output(storage_at(out)), []
    images = {"input": np.zeros((2, 2, 3), np.uint8), "target": np.zeros((4, 4, 3), np.uint8)}
    for number in range(SHARDS):
        with output.storage.create(output.work_path(str(number))) as file:
            writer = ShardWriter(file, list(images))
            for place in range(PER_SHARD):
                writer.add(make_record(f"{number:08d}/image_{place:08d}.png", images, {}, "raw", Decoding()))
        shard, index = writer.finish("train")
        receipts.append(Receipt(str(number), "train", shard, ("", number), [], 0, 0, {}))
        output.save_receipt(receipts[-1], index)
        output.storage.move(output.work_path(str(number)), shard.name)
    source = Provenance("", {"alpha": "white"}, {}, None, ["train"], [], 0, {})
    splits = {"train": output.publish_index("train", "raw", receipts)}
    output.commit(Manifest("sr", 2, dict.fromkeys(images, 3), {}, [source], splits), receipts)
