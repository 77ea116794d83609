"""The passes over the data: encode the parts that are not done, and shuffle them if asked."""

from bpe_spark.commands.encode.encoding import Encoding
from bpe_spark.commands.encode.folder import SIDES, Part
from bpe_spark.commands.encode.manifest import Encoded
from bpe_spark.commands.encode.output import ShardFolder
from bpe_spark.commands.encode.parts import encode_files, encode_frame
from bpe_spark.commands.encode.plan import Plan
from bpe_spark.commands.encode.shuffle import Shuffle, shuffled
from bpe_spark.commands.encode.writers import SCRATCH, ShardFormat
from bpe_spark.engine.cluster import Cluster
from bpe_spark.settings.encoding import EncodeOptions
from bpe_spark.stages.sources import Source


def run_passes(
    cluster: Cluster,
    folder: ShardFolder,
    source: Source,
    plan: Plan,
    encoding: Encoding,
    wanted: EncodeOptions,
) -> Encoded:
    """Do the parts that are neither published nor recorded."""
    form = encoding.form
    if wanted.shuffle is None:
        read = written = _without_empty_shards(
            form, _encode(cluster, source, plan, encoding, folder.published())
        )
    else:
        read = _encode(
            cluster, source, plan, encoding._replace(form=form._replace(name=SCRATCH)), {}
        )
        written = _without_empty_shards(form, _shuffle(cluster, folder, read, form, wanted))
    origins = dict(enumerate(plan.origins)) or dict.fromkeys(read, source.name)
    return Encoded(read, origins, written)


def _encode(
    cluster: Cluster, source: Source, plan: Plan, encoding: Encoding, published: dict[int, Part]
) -> dict[int, Part]:
    if source.frame is not None:
        return encode_frame(cluster, encoding, source.frame)
    done = encoding.records.done(range(len(plan.parts))) | published
    if done:
        cluster.progress.say(f"resuming: {len(done):,} of {len(plan.parts):,} parts are done")
    missing = {number: ranges for number, ranges in enumerate(plan.parts) if number not in done}
    return done | encode_files(cluster, encoding, source, missing)


def _shuffle(
    cluster: Cluster,
    folder: ShardFolder,
    encoded: dict[int, Part],
    form: ShardFormat,
    wanted: EncodeOptions,
) -> dict[int, Part]:
    """Each side is shuffled by itself. Its parts are numbered on from those of the side before."""
    published = folder.published()
    written: dict[int, Part] = {}
    for side in SIDES if wanted.validation else ("",):
        own = {number: part.on_side(side) for number, part in encoded.items()}
        records, first = folder.records(f"shuffle {side}".strip()), len(written)
        shuffle = Shuffle.of(wanted.shuffle or 0, own.values(), wanted.shard_bytes, form, records)
        numbers = range(shuffle.shards)
        done = records.done(numbers) | {
            n: published[first + n] for n in numbers if first + n in published
        }
        done |= shuffled(cluster, shuffle, own, [n for n in numbers if n not in done])
        for number, part in done.items():
            shards = [shard._replace(side=side) for shard in part.shards]
            written[first + number] = part._replace(shards=shards)
    return written


def _without_empty_shards(form: ShardFormat, parts: dict[int, Part]) -> dict[int, Part]:
    """The readers of every format but Parquet map the file of ids, which fails if it is empty."""
    if form.name == "parquet":
        return parts
    return {
        number: part._replace(shards=[shard for shard in part.shards if shard.tokens])
        for number, part in parts.items()
    }
