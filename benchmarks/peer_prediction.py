"""Scores Parquet to Parquet with the hand-written script's pipeline, through pyfunc: IN OUT."""

import sys

import mlflow
import pyarrow as pa
import pyarrow.parquet as pq

mlflow.set_tracking_uri("sqlite:///peer.db")
model = mlflow.pyfunc.load_model("models:/peer@champion")
source = pq.ParquetFile(sys.argv[1])
schema = source.schema_arrow.append(pa.field("prediction", pa.float64()))
with pq.ParquetWriter(sys.argv[2], schema) as writer:
    for batch in source.iter_batches(500_000):
        writer.write_batch(
            batch.append_column("prediction", pa.array(model.predict(batch.to_pandas())))
        )
