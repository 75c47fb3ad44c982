"""Which rows and columns a data set has."""

import os
import pickle
import sqlite3
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from pyarrow import feather, orc

from linreg.base.settings import Reading
from linreg.schema.chunk import Request
from linreg.sources.discovery import discover
from linreg.sources.partition import ChangedError
from linreg.summaries.dataset import Dataset
from support import fit, houses, ingested, linreg, save, trained, write

TABLE = houses()


def hive(root="h"):
    groups = TABLE.groupby("city")
    return [save(rows.drop(columns="city"), f"{root}/city={city}/a.csv") for city, rows in groups]


def fit_all(*locations):
    return linreg("fit", *locations, "--target", "price", "--json")


def test_hive_keys_are_columns_however_the_files_are_named():
    expected, files = fit(save(TABLE)).json["coefficients"], hive()
    folders = [file.removesuffix("/a.csv") for file in files]
    for locations in (["h"], ["h/*/a.csv"], files, [*folders, write("", "h/_SUCCESS")]):
        assert fit_all(*locations).json["coefficients"] == pytest.approx(expected)
    fit("h", "-o", "model.json")
    assert linreg("predict", "model.json", files[0], "--json").json["flagged"] == 0


def test_the_cache_tells_a_file_with_keys_from_the_same_without():
    for file in hive():
        ingested(Path(file).parent, cache="cache")
    warm, cold = ingested("h", cache="cache"), ingested("h")
    assert trained(warm).model.coefficients == trained(cold).model.coefficients
    content = Path("h/city=Graz/a.csv").read_bytes()
    assert warm.digests["h/city=Graz/a.csv"] == xxhash.xxh3_128_hexdigest(content)


def test_a_parent_folder_is_no_column():
    expected = ingested(save(TABLE)).fingerprint()
    files = [save(TABLE[:99], "env=prod/t/a.csv"), save(TABLE[99:], "env=prod/t/b.csv")]
    assert ingested("env=prod/t").fingerprint() == expected
    for locations in (files, [files[0], "table.csv"]):
        assert [file.constants for file in discover(locations)] == [(), ()]


def test_typed_files_are_known_by_their_bytes_and_the_rest_is_named():
    save(TABLE[:50], "d/a.csv")
    TABLE[50:100].to_parquet("d/b.parquet.gzip", compression="gzip")
    TABLE[100:150].to_parquet("d/part-00000")
    orc.write_table(pa.table(TABLE[150:200]), "d/c.orc")
    orc.write_table(pa.table(TABLE[200:250]), "d/000000_0", compression="zlib")
    feather.write_feather(TABLE[250:], "d/e.bin")
    for name in ("_SUCCESS", ".a.csv.crc", "_old.csv", "f.csv.bak", "g.avro"):
        write("ORCID,PAR1\n", f"d/{name}")
    expected = fit(save(TABLE)).json["coefficients"]
    for locations in (["d"], ["[d]"], ["d/a.csv", "d"]):
        result = fit_all(*locations).json
        assert result["coefficients"] == pytest.approx(expected)
        [notice] = result["notices"]
        assert all(word in notice for word in ("3 files", "_old.csv", "f.csv.bak", "g.avro"))


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-5f2c.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_lake_table_is_refused_however_it_is_reached(log, kind):
    files = [save(TABLE, f"lake/t/data/k=1/{name}.parquet") for name in "ab"]
    save(TABLE, f"lake/t/{log}")
    for locations in (["lake/t"], ["lake"], ["lake/**/*.parquet"], ["lake/t/data/k=1"], files):
        message = fit_all(*locations).error
        assert "lake/t is a" in message
        assert kind in message
    save(TABLE, "lake/export.parquet")
    assert fit("lake/*.parquet").json["rows"] == 300


@pytest.mark.parametrize("cache", [None, Path("cache")])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_pass_that_meets_another_version_stops(cache, name, small_batches):
    [source] = Dataset.open([save(houses(3000), name)], Reading(), cache).sources
    source, request = pickle.loads(pickle.dumps(source)), Request(("price",))
    under_way = source.chunks(request)
    next(under_way)
    save(houses(3000, seed=1), name)
    for chunks in (under_way, source.chunks(request)):
        with pytest.raises(ChangedError, match=name):
            next(chunks)
    Path(name).unlink()
    with pytest.raises(ChangedError):
        next(source.chunks(request))


def test_a_file_that_was_only_touched_is_the_same_version():
    [source] = Dataset.open([save(TABLE)], Reading(), Path("cache")).sources
    os.utime("table.csv", (0, 0))
    assert sum(len(each().table) for each in source.chunks(Request(("price",)))) == 300


def test_a_binary_file_is_not_taken_for_text():
    with sqlite3.connect("a.db") as connection:
        TABLE.to_sql("houses", connection)
    write(b"\x91\x07checksDUCK\x40" + bytes(5000), "b.duckdb")
    np.save("c.npy", TABLE.area)
    TABLE.to_pickle("d.pkl")
    cases = {"a.db": "SQLite", "b.duckdb": "DuckDB", "c.npy": "binary", "d.pkl": "binary"}
    for name, word in cases.items():
        assert word in fit(name).error
    for encoding in ("utf-16", "utf-16-be", "utf-32", "cp1251"):
        text = TABLE.replace("Graz", "Грац").to_csv(index=False).encode(encoding)
        assert "--encoding" in fit(write(text)).error
