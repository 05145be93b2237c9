"""Runs in PowerDNS's own image before the server: makes the database and writes the zones.

It remembers which record sets it wrote, so that those made through the API are left alone.
"""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

_WRITTEN = "X-TALOS-STACK"


def write(database: sqlite3.Connection, zone: str, rows: list[list[Any]]) -> None:
    run = database.execute
    run("INSERT OR IGNORE INTO domains (name, type) VALUES (?, 'NATIVE')", [zone])
    (domain,) = run("SELECT id FROM domains WHERE name = ?", [zone]).fetchone()
    memory = "FROM domainmetadata WHERE domain_id = ? AND kind = ?"
    remembered = run(f"SELECT content {memory}", [domain, _WRITTEN]).fetchone()
    before = json.loads(remembered[0]) if remembered else []
    for name, kind in {(row[0], row[1]) for row in (*before, *rows)}:
        run(
            "DELETE FROM records WHERE domain_id = ? AND name = ? AND type = ?",
            [domain, name, kind],
        )

    authority = "FROM records WHERE domain_id = ? AND type = 'SOA'"
    soa = run(f"SELECT content {authority}", [domain]).fetchone()
    fields = (soa[0] if soa else f"{rows[0][4]} hostmaster.{zone} 0 10800 3600 604800 300").split()
    fields[2] = str(int(fields[2]) + (before != rows))
    run(f"DELETE {authority}", [domain])
    database.executemany(
        "INSERT INTO records (domain_id, name, type, ttl, prio, content) VALUES (?, ?, ?, ?, ?, ?)",
        [[domain, *row] for row in ([zone, "SOA", 3600, 0, " ".join(fields)], *rows)],
    )
    run(f"DELETE {memory}", [domain, _WRITTEN])
    run(
        "INSERT INTO domainmetadata (domain_id, kind, content) VALUES (?, ?, ?)",
        [domain, _WRITTEN, json.dumps(rows)],
    )


def main(file: str, schema: str, zones: str) -> None:
    with closing(sqlite3.connect(file)) as database, database:
        # The image's own database is hidden by the volume.
        if not database.execute("SELECT name FROM sqlite_master").fetchone():
            database.executescript(f"BEGIN; {Path(schema).read_text()} COMMIT;")
        for zone, rows in json.loads(Path(zones).read_text()).items():
            write(database, zone, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
