"""Real Delta and Iceberg tables as sources."""

import json
import pickle
import struct
import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.typedef import Record
from pyroaring import BitMap

from linreg.schema.chunk import Request
from linreg.sources.discovery import discover
from support import fit, houses, save

FIRST = houses().drop(columns="date").replace("Graz", "São Paulo/50%")
SECOND = houses(200, 1).drop(columns="date")
LIVE = pd.concat([FIRST, SECOND]).query("rooms != 2")


def assert_holds(location, rows):
    expected, found = fit(save(rows, "t.parquet")).json, fit(location).json
    assert found["rows"] == len(rows)
    assert found["coefficients"] == pytest.approx(expected["coefficients"], rel=1e-9)
    parts = pickle.loads(pickle.dumps(discover([location])))
    assert sum(len(c().table) for part in parts for c in part.chunks(Request(()))) == len(rows)


def test_a_delta_table_gives_its_live_rows_with_their_partition_values():
    for rows in (FIRST, SECOND):
        write_deltalake("lake", rows, mode="append", partition_by=["city"])
    DeltaTable("lake").delete("rooms = 2")
    assert_holds("lake", LIVE)


def test_deletion_vectors_are_honoured_and_change_the_version():
    write_deltalake("lake", FIRST, configuration={"delta.enableDeletionVectors": "true"})
    [before] = discover(["lake"])
    log = Path("lake/_delta_log")
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    [add] = [action["add"] for action in actions if "add" in action]
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([0, 7, 100, 101]).serialize()
    stored = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    Path("lake/_vector.bin").write_bytes(stored)
    vector = {"storageType": "p", "pathOrInlineDv": Path("lake/_vector.bin").absolute().as_uri()}
    vector |= {"offset": 1, "sizeInBytes": len(bitmap), "cardinality": 4}
    remove = {"path": add["path"], "dataChange": True}
    commit = [{"remove": remove}, {"add": add | {"deletionVector": vector}}]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert_holds("lake", FIRST.drop([0, 7, 100, 101]))
    assert discover(["lake"])[0].version != before.version


def test_delta_columns_are_found_under_their_mapped_names():
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake("lake", FIRST, partition_by=["city"], configuration=mapped)
    assert_holds("lake", FIRST)


@pytest.fixture
def table(tmp_path):
    catalog = SqlCatalog("own", uri="sqlite:///catalog.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("shop")
    return catalog.create_table("shop.sales", pa.table(FIRST).schema)


@pytest.mark.parametrize("kind", ["POSITION_DELETES", "EQUALITY_DELETES"])
def test_iceberg_delete_files_are_honoured_or_refused(table, kind):
    table.append(pa.table(FIRST))
    [task], path = table.scan().plan_files(), Path("deletes.parquet").absolute()
    pq.write_table(pa.table({"file_path": [task.file.file_path] * 2, "pos": [3, 200]}), path)
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent[kind],
        file_path=path.as_uri(),
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=2,
        file_size_in_bytes=path.stat().st_size,
    )
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)
    if kind == "POSITION_DELETES":
        assert_holds("shop/sales", FIRST.drop([3, 200]))
    else:
        assert "equality deletes" in fit("shop/sales").error


def test_an_iceberg_table_gives_its_live_rows_and_keeps_the_versions_of_old_files(table):
    with table.update_spec() as spec:
        spec.add_identity("city")
    table.append(pa.table(FIRST))
    first, before = table.metadata_location, {each.version for each in discover(["shop/sales"])}
    table.append(pa.table(SECOND))
    assert before < {each.version for each in discover(["shop/sales"])}
    table.delete("rooms = 2")
    assert_holds("shop/sales", LIVE)
    assert_holds(first, FIRST)
    assert str(table.current_snapshot().snapshot_id) in discover(["shop/sales"])[0].snapshot
